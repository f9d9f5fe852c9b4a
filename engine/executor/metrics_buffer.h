/* metrics_buffer.h: jobs add to their queue's metrics in memory, and about once a second a settle
 * stores them. So a process that is killed loses no more than a second of them. */
#pragma once

#include "executor/job.h"

struct metrics_buffer *metrics_buffer_new(struct store *store, struct transaction *transaction);
void metrics_buffer_free(struct metrics_buffer *buffer);
/* Counts so many of a job's items. The times are steady. */
void metrics_buffer_add(struct metrics_buffer *buffer, const struct job_facts *job,
                        enum outcome outcome, int64_t count, int64_t started_us, int64_t now_us);
bool metrics_buffer_is_empty(const struct metrics_buffer *buffer);
bool metrics_buffer_is_due(const struct metrics_buffer *buffer);
/* The commit must follow before any job runs. */
void metrics_buffer_store(struct metrics_buffer *buffer);
