/* batch.h: stages that run in order, and the callbacks that report on them.
 *
 * All of a batch is items: the plan in stage 0, an operation or a set of members in each later
 * stage, and the callbacks in a stage of their own. Each is HELD until its turn. The batch_note_*
 * functions keep the counts as items end; batch_advance alone decides what happens next. */
#pragma once

#include "core/stage.h"

/* Stores the batch and queues its plan. `row` brings the name, title and flags. Returns false, with
 * row->id set to that one's, if a batch with the same name and key is running. */
bool batch_start(struct store *store, struct batch_row *row, struct bytes unique_key,
                 struct bytes arguments);

/* Fails while another batch with the same name and key is running. */
bool batch_may_reopen(struct store *store, int64_t id, struct error *err);

/* These return false if the batch has nothing to cancel; or nothing to retry, or may not reopen. */
bool batch_cancel(struct store *store, int64_t id);
bool batch_retry(struct store *store, int64_t id);

/* Whether its round is over and its callbacks have run. */
bool batch_is_settled(struct store *store, const struct batch_row *row);

enum batch_pruning {
  PRUNE_DONE, /* those in which nothing can be retried, not even a callback */
  PRUNE_ALL,
};
/* Removes one transaction's share of the settled batches that ended before the given time, with
 * their items, and returns how many. */
int64_t batch_prune(struct store *store, enum batch_pruning which, int64_t before_us);

/* For the rules of items. */

/* Whether the span belongs to a stage, whose failure or success its batch must hear of. */
bool batch_counts(const struct span *span);
void batch_note_success(struct store *store, const struct span *span);
void batch_note_failure(struct store *store, struct span *span, struct bytes error);
/* Reopens the batch. Returns false if the span must wait for its stage's turn. */
bool batch_note_retry(struct store *store, const struct span *span);
/* Call it after any change to a batch's items. It ignores 0. */
void batch_advance(struct store *store, int64_t id);
void batch_advance_all(struct store *store, const GArray *spans);
