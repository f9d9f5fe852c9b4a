/* zone.h: IANA time zones. Times here are whole Unix seconds, as the zone files have them. */
#pragma once

#include <glib.h>
#include <stdint.h>

#include "base/error.h"

/* The zone of that name, or UTC for NULL. It lives as long as the process: do not release it.
 * Anything but a name in the system's zone files, such as a path or an offset, is refused. */
GTimeZone *zone_find(const char *name, struct error *err);

/* How many seconds the zone's clocks are ahead of UTC at that time. */
int64_t zone_offset(GTimeZone *zone, int64_t time);

/* Whether the offset changes in (after, until], and if so when. The span may be a few days at most:
 * two changes that cancel each other go unseen. */
bool zone_changes(GTimeZone *zone, int64_t after, int64_t until, int64_t *change);
