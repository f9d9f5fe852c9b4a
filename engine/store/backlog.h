/* backlog.h: changes to items and batches that are held back, so that a run of them costs one
 * statement. Private to this layer.
 *
 * Whatever reads the items, their payloads or their counts first writes that part of the backlog.
 * A commit writes all of it. */
#pragma once

#include "base/clock.h"
#include "store/batches.h"

/* Pushes, or changes, this close together share one time, so that a loop of them is one row. */
#define SAME_MOMENT MILLISECOND
/* Enough to make a statement's own cost vanish. */
#define LONGEST_ID_LIST 1000

/* The same change to the rows of several spans. */
struct edit {
  bool removes;
  enum item_state state;
  int64_t changed_us, due_us, owner, attempts, crashes, flags;
};

struct count_changes {
  char queue[NAME_SIZE];
  int64_t of[ITEM_STATES];
};

/* So many items, from this one on, have died, or are dead no more. */
struct death {
  int64_t id;
  int64_t change;
};

struct backlog {
  /* ids.c */
  int64_t last_id;       /* handed out; 0 until this transaction needs one */
  int64_t spent_id;      /* the highest that no row will show to be in use */
  struct range free_ids; /* from a driver that hands them out */
  int64_t ids_expected;
  int64_t ids_taken;

  /* edits.c */
  struct span span;  /* has no row yet, unless its count is 0 */
  bool is_span_new;  /* it is being pushed, and was not cut from another */
  struct range rest; /* what a cut has left of a row, unless its count is 0 */
  struct edit edit;
  GArray *edited_ids; /* the last ids of its spans */
  bool edit_has_gaps; /* or else each of those spans follows the one before */

  /* items.c */
  struct range removed; /* items whose packs and notes are still there */
  GArray *removed_ids;  /* more of them, here and there */
  bool removes_packed;  /* or else all had their payloads in their own rows */

  /* payloads.c */
  GString *pack; /* the payloads of pack_ids */
  struct range pack_ids;

  /* counts.c */
  GArray *counts; /* of count_changes */

  /* causes.c */
  GArray *deaths; /* of death */
  char deaths_queue[NAME_SIZE];

  /* batches.c */
  GArray *batches;         /* of batch_row, whose state is stored already */
  int64_t grown_batch;     /* 0, or the one that `growth` belongs to */
  struct stage_row growth; /* its total is to be added */
};

void backlog_init(struct backlog *backlog);
void backlog_copy(struct backlog *to, const struct backlog *from);
void backlog_destroy(struct backlog *backlog);
void backlog_write(struct store *store);
void backlog_forget(struct backlog *backlog);

/* ids.c */
int64_t ids_take(struct store *store);
/* Keeps the ids up to this one from being used again, though no row has it. */
void ids_spend(struct store *store, int64_t id);
void ids_write(struct store *store);

/* edits.c */
/* Holds a copy back as the backlog's span. */
void edits_hold(struct store *store, const struct span *span, bool is_new);
void edits_cut(struct store *store, struct span *span, struct range part);
void edits_update(struct store *store, const struct span *span);
void edits_remove(struct store *store, const struct span *span);
void edits_write(struct store *store);

/* items.c */
void removals_write(struct store *store);

/* payloads.c */
/* For the item that is about to join the backlog's span. */
void payloads_add(struct store *store, struct bytes payload);
void payloads_write(struct store *store);
/* Between transactions, frees the buffers that have grown for one large payload. */
void payloads_free_large_buffers(struct store *store);
void payloads_collect_range(struct store *store, struct range removed);
void payloads_collect_list(struct store *store, const GArray *removed);
int64_t payloads_each(struct store *store, struct range ids,
                      bool (*visit)(void *context, int64_t id, struct bytes payload),
                      void *context);

/* counts.c */
void counts_add(struct store *store, const char *queue, enum item_state state, int64_t change);
void counts_write(struct store *store);

/* causes.c */
/* They go by each item's last error, so they are written before that changes. */
void causes_write(struct store *store);
bool causes_await(const struct store *store, int64_t id);

/* batches.c */
void batches_write(struct store *store);

/* notes.c */
void notes_remove_range(struct store *store, struct range removed);
void notes_remove_list(struct store *store, const GArray *removed);
