/* zone.h: IANA time zones, from the system's zone files.
 *
 * This module counts whole seconds, of two kinds. A "time" is Unix time. A "local" time is what the
 * zone's clocks show, counted from 1970 as if it were UTC. */
#pragma once

#include <stdint.h>

#include "base/error.h"

struct zone;

/* Returns the zone of that name, or UTC for NULL. It lives as long as the process. Anything but a
 * name in the system's zone files, such as a path or an offset, is refused. If the system has no
 * zone files, it fails with ERROR_OUTSIDE and names the package. */
const struct zone *zone_find(const char *name, struct error *err);

/* How many seconds the zone's clocks are ahead of UTC at that time. */
int64_t zone_offset(const struct zone *zone, int64_t time);
/* What the zone calls its time then, such as "CEST". */
const char *zone_abbreviation(const struct zone *zone, int64_t time);

/* Whether the offset changes in (after, until], and if so when. The two may be a few days apart at
 * most, because two changes that cancel each other go unseen. */
bool zone_changes(const struct zone *zone, int64_t after, int64_t until, int64_t *change);

/* Finds the time at which the zone's clocks show `local`. It fails if they skip that local time, or
 * show it twice. */
bool zone_resolve(const struct zone *zone, int64_t local, int64_t *time, struct error *err);
