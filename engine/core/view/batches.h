/* batches.h: what users and operators can see of a batch. No `visit` here may use the store. */
#pragma once

#include "core/batch.h"

/* Whether it was cancelled, stopped by a failure, or is gone. */
bool view_batch_is_stopped(struct store *store, int64_t id);
/* The ids of the nearest earlier batches in that state, the highest first. */
GArray *view_batches_before(struct store *store, enum batch_state state, int64_t id, int64_t limit);

/* These append the encoded value, and say whether there is any. */
bool view_batch_arguments(struct store *store, int64_t id, GString *arguments);
bool view_batch_results(struct store *store, int64_t id, GString *results);
bool view_batch_sandbox(struct store *store, int64_t id, int64_t stage, GString *sandbox);
int64_t view_batch_results_size(struct store *store, int64_t id);
/* Visits what some of the members after that item have returned: at least one, if there is any. */
void view_batch_returns(struct store *store, int64_t id, int64_t after_item,
                        void (*visit)(void *context, int64_t item, struct bytes value),
                        void *context);

/* Visits the stages with those numbers, as far as there are any. */
void view_stages(struct store *store, int64_t batch, int64_t first, int64_t last,
                 void (*visit)(void *context, const struct stage_row *, enum stage_state),
                 void *context);
/* Visits what has not succeeded, once for each stage and queue, in order. */
void view_leftovers(struct store *store, int64_t batch,
                    void (*visit)(void *context, int64_t stage, const char *queue, int64_t count),
                    void *context);

/* Selects the first items that have failed and were not retried. */
void view_failures(struct store *store, int64_t batch, int64_t limit, struct selection *found);
/* Selects, among the batch's first delayed items, those that await another attempt. */
void view_retries(struct store *store, int64_t batch, int64_t limit, struct selection *found);
/* Whether a list of failures shows this item's payload. It leaves out a large one, and the
 * arguments of a plan or an operation. */
bool view_lists_payload(const struct item *item);
