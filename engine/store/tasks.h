/* tasks.h: how far each task's schedule has been followed, and its recent runs. */
#pragma once

#include "store/items.h"

struct task_row {
  char schedule[NAME_SIZE]; /* The cursor belongs to the schedule with this description. */
  int64_t cursor_us;        /* No slot up to this time will be queued again. */
  bool paused;
  int64_t missed_us; /* The last slot that was left out because no engine saw it in time. */
};

/* A task that was never stored reads as all zeros. */
void store_get_task(struct store *store, const char *task, struct task_row *row);
void store_set_task(struct store *store, const char *task, const struct task_row *row);

struct task_run {
  int64_t item;
  int64_t slot_us;
  int64_t started_us;
  int64_t duration_us;
  const char *outcome;
  struct bytes error;
  struct bytes traceback;
};

/* Adds a run, and forgets all but the latest `keep`. */
void store_add_run(struct store *store, const char *task, const struct task_run *run, int64_t keep);
/* Latest first. `visit` must leave the store alone. */
void store_each_run(struct store *store, const char *task, int64_t limit,
                    void (*visit)(void *context, const struct task_run *), void *context);
