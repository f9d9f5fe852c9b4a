/* task.h: turns a task's schedule into items on its own queue, each slot at most once.
 * The cursor and the item are written together, so no crash or second engine can part them. */
#pragma once

#include "core/ending.h"
#include "core/schedule.h"

enum catch_up { CATCH_UP_NONE, CATCH_UP_LATEST, CATCH_UP_ALL };

struct task {
  const char *name;
  /* This describes the schedule. When it changes, the task starts afresh. */
  const char *description;
  const struct schedule *schedule;
  enum catch_up catch_up;
};

/* Queues each task's slot that is due, if there is one, and sets the time of its next. That is in
 * the past while a slot is held up by the run before it: ask again when that has started. */
void tasks_fire(struct store *store, const struct task *const *tasks, size_t count,
                int64_t *next_us);
/* Queues a run for now, or makes the one that waits already ready. Returns its id. */
int64_t task_queue_now(struct store *store, const char *name);
/* Slots that fall in a pause never run, nor does the one that waits as it begins. */
void task_set_paused(struct store *store, const char *name, bool paused);

/* Whether a slot is so far in the past that it runs only to catch up. */
bool task_slot_is_missed(int64_t slot_us, int64_t now_us);

bool task_owns(const struct item *item);
void task_note_run(struct store *store, const struct item *item, const struct ending *ending);
