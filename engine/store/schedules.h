/* schedules.h: the schedules of jobs.schedule. core/stored_schedule.h has the rules. */
#pragma once

#include "store/items.h"

/* Its texts end with a zero. */
struct schedule_row {
  const char *name;
  int64_t cursor_us; /* Every slot up to this time has been dealt with. */
  int64_t due_us;    /* It is 0 while the schedule is paused. */

  const char *expression; /* It is empty if the schedule has an interval. */
  const char *zone;
  int64_t every_us;
  int64_t catch_up;

  const char *queue;
  int64_t pushed_order;
  int64_t priority;
  struct bytes key;
  struct bytes payload;
};

/* Adds or replaces it. A replaced schedule stays paused if it was, and keeps its cursor and its
 * time if its slots are the same. */
void store_set_schedule(struct store *store, const struct schedule_row *schedule);
void store_remove_schedule(struct store *store, const char *name);
/* Stores the cursor and the time of each schedule in an array of schedule_row, and sorts that. */
void store_move_schedules(struct store *store, GArray *schedules);

/* Each of these appends to such an array, and puts the bytes in `memory`. */
void store_get_schedule(struct store *store, const char *name, GArray *schedules,
                        GStringChunk *memory);
/* Those whose names come after that one, in order. Large payloads make a shorter list. */
void store_list_schedules(struct store *store, const char *after, int64_t limit, GArray *schedules,
                          GStringChunk *memory);
void store_due_schedules(struct store *store, int64_t limit, GArray *schedules,
                         GStringChunk *memory);
