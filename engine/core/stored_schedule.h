/* stored_schedule.h: schedules that are data. Each slot pushes one item to an ordinary queue.
 *
 * No process holds them in memory. The upkeep reads those that are due off an index, and moves each
 * one's cursor in the transaction that pushes its item, so no crash or second engine can part the
 * two. */
#pragma once

#include "store/schedules.h"

/* Adds or replaces a schedule, whose first slot is the next from now. It sets the row's times, and
 * fails, with nothing changed, if the expression or the zone is wrong. */
bool stored_schedule_set(struct store *store, struct schedule_row *row, struct error *err);
/* These two return false if there is no such schedule. Slots that fall in a pause push nothing. */
bool stored_schedule_remove(struct store *store, const char *name);
bool stored_schedule_set_paused(struct store *store, const char *name, bool paused);

/* Pushes one increment of the slots that are due. */
void stored_schedules_fire(struct store *store);
