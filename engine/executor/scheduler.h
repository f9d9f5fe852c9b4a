/* scheduler.h: when to ask core/task.h about each task. Every process does so, and the task's
 * cursor in the store sees to it that only the first one queues the slot. */
#pragma once

#include "core/task.h"
#include "executor/transaction.h"

struct scheduler *scheduler_new(struct store *store, struct transaction *transaction);
void scheduler_free(struct scheduler *scheduler);
/* The scheduler takes `schedule` and copies the rest. */
void scheduler_add(struct scheduler *scheduler, const struct task *task, struct schedule *schedule);
/* When scheduler_store is next due, on the store's clock. */
int64_t scheduler_next_us(struct scheduler *scheduler);
void scheduler_store(struct scheduler *scheduler);
