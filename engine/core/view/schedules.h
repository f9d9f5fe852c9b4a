/* schedules.h: what users and operators can see of tasks, and of the schedules of jobs.schedule. */
#pragma once

#include "store/schedules.h"
#include "store/tasks.h"

/* A task that has never been followed reads as all zeros. */
void view_task(struct store *store, const char *name, struct task_row *row);
/* Visits a task's latest runs, the latest first. `visit` must leave the store alone. */
void view_runs(struct store *store, const char *name, int64_t limit,
               void (*visit)(void *context, const struct task_run *), void *context);

/* These two append to an array of schedule_row, and put the bytes in `memory`. */
void view_schedule(struct store *store, const char *name, GArray *schedules, GStringChunk *memory);
/* Those whose names come after that one, in order. Large payloads make a shorter list. */
void view_schedules(struct store *store, const char *after, int64_t limit, GArray *schedules,
                    GStringChunk *memory);
