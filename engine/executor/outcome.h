/* outcome.h: from how a job ended to the endings of its items, its log records and its metrics. */
#pragma once

#include "executor/executor.h"

/* Gives each item of a failed job its backoff, and logs the ending. It may run user code, so it is
 * called without the mutex. */
void outcome_prepare(struct executor *executor, struct job *job);
/* Appends the endings of a job that keeps its writes to those of its session's receipt. */
void outcome_add_to_receipt(struct executor *executor, struct job *job, GString *endings);
/* Adds the endings of a job whose writes have been closed. */
void outcome_hand_in(struct executor *executor, struct job *job, int64_t now_us);

/* The delay after that attempt has failed. Only the Lua thread may ask. */
int64_t outcome_backoff_us(const struct executor *executor, const struct consumer *consumer,
                           int64_t attempt);
/* `counted` is the ending's outcome, or OUTCOME_DEAD for a failure that was the last. */
void outcome_log(const struct log *log, const char *queue, int64_t id, int64_t attempt,
                 const struct ending *ending, enum outcome counted);
