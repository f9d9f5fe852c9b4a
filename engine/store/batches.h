/* batches.h: what is stored about a batch beside its items. */
#pragma once

#include "store/items.h"

/* The numbers are stored. core/batch.c draws the moves between them. */
enum batch_state { BATCH_RUNNING, BATCH_SUCCEEDED, BATCH_FAILED, BATCH_CANCELLED, BATCH_PRUNED };

enum batch_flag {
  BATCH_ON_PROGRESS = 1, /* These four say which callbacks it has. */
  BATCH_ON_FAILURE = 2,
  BATCH_ON_SUCCESS = 4,
  BATCH_ON_FINISHED = 8,
  BATCH_ANY_CALLBACK = 15,
  BATCH_ALLOWS_FAILURES = 16,
  BATCH_IS_PLANNED = 32,
  BATCH_HAS_FAILED = 64,       /* An item has failed, even if it was retried since. */
  BATCH_IS_OVER = 128,         /* Nothing is left to run but callbacks, unless it is retried. */
  BATCH_LOST_VITAL = 256,      /* Its plan or an operation failed, and was not retried since. */
  BATCH_ENDS_IN_MEMBERS = 512, /* Its last stage is not an operation. */
  BATCH_IS_RELEASING = 1024,   /* Some held items of its current stage have yet to be made ready. */
  BATCH_IS_REVIVING = 2048,    /* It is being retried, and some items are still failed. */
};

struct batch_row {
  int64_t id;
  int64_t created_us;
  enum batch_state state;
  int64_t flags;
  bool is_moving; /* It has more items to change than one increment could, so the upkeep goes on. */
  int64_t stage;  /* This is the number of the stage that runs. */
  int64_t stages; /* This is the number of the last stage. */
  int64_t total;
  int64_t succeeded;
  int64_t failed;  /* This counts the items that have ever failed. */
  int64_t failing; /* This counts those that were not retried since. */
  int64_t skipped;
  int64_t finished_us;
  int64_t reported_us; /* This is when on_progress was last queued. */
  double fraction;     /* This is how far the running operation has got. */
  char name[NAME_SIZE];
  char title[NAME_SIZE];
  char message[512];
  char error[512]; /* This is the first error since it was started or retried. */
};

/* Sets row->id. */
void store_add_batch(struct store *store, struct batch_row *row, struct bytes unique_key);
bool store_get_batch(struct store *store, int64_t id, struct batch_row *row);
void store_update_batch(struct store *store, const struct batch_row *row);
/* Removes one increment of its returns and stages. With the last of them it removes the batch,
 * though not its items, and returns true. */
bool store_remove_batch(struct store *store, int64_t id);
/* The first batch after that id which is moving, or 0. */
int64_t store_next_moving_batch(struct store *store, int64_t after_id);
/* The id of the running batch with that name and key, or 0. */
int64_t store_running_batch(struct store *store, const char *name, struct bytes unique_key);
/* The id of another batch that is running with this one's name and key, or 0. */
int64_t store_running_twin(struct store *store, int64_t id);
/* The nearest id in that state after the one given; 0 if there is none. */
int64_t store_batch_after(struct store *store, enum batch_state state, int64_t id);
/* Appends the nearest ids in that state before the one given, the highest first. */
void store_batches_before(struct store *store, enum batch_state state, int64_t id, int64_t limit,
                          GArray *ids);

/* Visits what has not succeeded, once for each stage and queue, in order. */
void store_each_leftover(struct store *store, int64_t batch,
                         void (*visit)(void *context, int64_t stage, const char *queue,
                                       int64_t count),
                         void *context);

/* A stage outlasts its items, which go as they succeed. */
struct stage_row {
  int64_t number;
  int64_t total;
  int64_t succeeded;
  char kind[16]; /* This names the method that added it. */
  char name[NAME_SIZE];
};

/* Adds to a stage's total. The first call names it. */
void store_grow_stage(struct store *store, int64_t batch, int64_t number, const char *kind,
                      const char *name, int64_t count);
void store_count_in_stage(struct store *store, int64_t batch, int64_t number, int64_t succeeded);
bool store_get_stage(struct store *store, int64_t batch, int64_t number, struct stage_row *row);
void store_remove_stages(struct store *store, int64_t batch);

/* A batch has one context: the results of all its operations, and the sandbox of the latest. */
void store_set_context(struct store *store, int64_t batch, int64_t stage, struct bytes results,
                       struct bytes sandbox);
void store_add_arguments(struct store *store, int64_t batch, struct bytes arguments);
/* These append what is stored, and say if there is any. */
bool store_get_arguments(struct store *store, int64_t batch, GString *arguments);
bool store_get_results(struct store *store, int64_t batch, GString *results);
bool store_get_sandbox(struct store *store, int64_t batch, int64_t stage, GString *sandbox);
/* Gives the size of the results without reading them. */
int64_t store_results_size(struct store *store, int64_t batch);

void store_add_return(struct store *store, int64_t batch, int64_t item, struct bytes value);
/* Visits some of those after that item's, in order: at least one, if there is any. `visit` must
 * leave the store alone. */
void store_next_returns(struct store *store, int64_t batch, int64_t after_item,
                        void (*visit)(void *context, int64_t item, struct bytes value),
                        void *context);
