/* batches.h: what is stored about a batch beside its items. */
#pragma once

#include "store/items.h"

/* The numbers are stored. core/batch.c draws the moves between them. */
enum batch_state { BATCH_RUNNING, BATCH_SUCCEEDED, BATCH_FAILED, BATCH_CANCELLED };

enum batch_flag {
  BATCH_ON_PROGRESS = 1, /* the callbacks that it has */
  BATCH_ON_FAILURE = 2,
  BATCH_ON_SUCCESS = 4,
  BATCH_ON_FINISHED = 8,
  BATCH_ALLOWS_FAILURES = 16,
  BATCH_IS_PLANNED = 32,
  BATCH_HAS_FAILED = 64,  /* ever */
  BATCH_IS_OVER = 128,    /* nothing of this round is left to run but callbacks */
  BATCH_LOST_VITAL = 256, /* its plan or an operation failed, and was not retried since */
};

struct batch_row {
  int64_t id;
  int64_t created_us;
  enum batch_state state;
  int64_t flags;
  int64_t stage;  /* the one that runs */
  int64_t stages; /* the number of the last */
  int64_t total;
  int64_t succeeded;
  int64_t failed;  /* ever */
  int64_t failing; /* and not retried since */
  int64_t skipped;
  int64_t finished_us;
  int64_t reported_us; /* by on_progress */
  double fraction;     /* of the running operation */
  char name[NAME_SIZE];
  char title[NAME_SIZE];
  char message[512];
  char error[512]; /* the first of this round */
};

/* Sets row->id. */
void store_add_batch(struct store *store, struct batch_row *row, struct bytes unique_key);
bool store_get_batch(struct store *store, int64_t id, struct batch_row *row);
void store_update_batch(struct store *store, const struct batch_row *row);
/* Removes it with its context and returns, but not its items. */
void store_remove_batch(struct store *store, int64_t id);
/* The id of the running batch with that name and key, or 0. */
int64_t store_running_batch(struct store *store, const char *name, struct bytes unique_key);
/* The nearest id in that state after, or before, the one given; 0 if there is none. */
int64_t store_batch_after(struct store *store, enum batch_state state, int64_t id);
int64_t store_batch_before(struct store *store, enum batch_state state, int64_t id);

/* How many of a batch's items are in that state, within the given stages. */
int64_t store_count_of_batch(struct store *store, int64_t batch, enum item_state state,
                             int64_t first_stage, int64_t last_stage);

void store_set_context(struct store *store, int64_t batch, int64_t stage, struct bytes context);
/* Appends it, and returns the stage that saved it, or 0. */
int64_t store_get_context(struct store *store, int64_t batch, GString *context);

void store_add_return(struct store *store, int64_t batch, int64_t item, struct bytes value);
/* Appends the first one after that item's, and returns its item, or 0. */
int64_t store_next_return(struct store *store, int64_t batch, int64_t after_item, GString *value);
