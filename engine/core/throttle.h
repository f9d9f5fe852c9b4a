/* throttle.h: a limit gives at most so many permits in any window, over all processes.
 *
 * A job takes a permit at once if the window has room and nobody stands in line. Otherwise it
 * parks, and the upkeep wakes the items of the line in order, each with a permit reserved for it.
 * Such a permit is dated a little ahead, and the job that uses it brings it back to the present.
 * So the window counts the moments at which jobs really went on, however late they woke, and a
 * permit whose job never comes lapses by itself. */
#pragma once

#include "core/rate.h"

/* Takes a permit, or says that the job must park. `granted_us` is the date of the permit that was
 * reserved for this item, or 0. */
bool throttle_take(struct store *store, struct bytes limit, struct rate rate, int64_t granted_us);
/* Serves one increment of the lines that can move, and forgets the limits that are idle. The
 * answer of a woken item has its permit's date for a time, its ticket for a count, and the limit's
 * name. */
void throttle_serve(struct store *store);
