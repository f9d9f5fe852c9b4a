/* items.h: the stored items.
 *
 * Items that were pushed together have consecutive ids and are alike in everything but their
 * payloads, so one row, a span, stands for all of them. To treat some differently, cut them off.
 * Claiming or ending ten thousand items is then the same few row changes as for one, and payloads,
 * which are stored apart, are written once and never moved. Only an item that was pushed alone has
 * a short payload in its own row. */
#pragma once

#include <glib.h>

#include "store/store.h"

#define NAME_SIZE 256 /* of a queue's name or an item's key, with its terminator */
#define UNIQUE_SIZE 64
#define OWN_PAYLOAD_SIZE 1000

/* The numbers are stored. core/item.c draws the moves between them. */
enum item_state {
  ITEM_HIDDEN, /* part of a file that is still being pushed */
  ITEM_READY,
  ITEM_DELAYED, /* until `due` */
  ITEM_RUNNING, /* by the process `owner`, while it lives */
  ITEM_LEASED,  /* by hand, under the token `owner`, until `due` */
  ITEM_DEAD,
  ITEM_KEPT,      /* done, and readable until `due` */
  ITEM_HELD,      /* by its batch: its turn has not come, or it was skipped */
  ITEM_DISMISSED, /* a member that was cancelled or cleared, which its batch can still retry */
  ITEM_OFFERED,   /* by luajobs.push in SQL: due at once to be admitted, and to run at `changed` */
  ITEM_STATES,
};

/* Ready items stand in three lines, so that one kind can be claimed without passing the others. */
enum item_line { LINE_PLAIN, LINE_KEYED, LINE_BATCHED };

/* The same numbers for SQL, where a partial index is used only if a query repeats its literal. */
#define HIDDEN "0"
#define READY "1"
#define DELAYED "2"
#define RUNNING "3"
#define LEASED "4"
#define DEAD "5"
#define HELD "7"
#define OFFERED "9"
#define IS_LIVE "state >= " READY " AND state <= " LEASED
#define PLAIN "0"
#define KEYED "1"
#define BATCHED "2"

enum item_flag {
  FLAG_UNIQUE_UNTIL_START = 1,
  FLAG_REPLACEABLE = 2,
  FLAG_HAS_FAILED = 4,    /* its batch has counted it as failed */
  FLAG_IS_VITAL = 8,      /* a plan or an operation: its batch cannot go on without it */
  FLAG_MAY_FAIL = 16,     /* a member whose failure does not stop its batch */
  FLAG_IS_SET_ASIDE = 32, /* delayed only because its key rests */
};

/* Consecutive ids. */
struct range {
  int64_t id;
  int64_t count;
};

static inline GArray *id_list_new(void) {
  return g_array_new(false, false, sizeof(int64_t));
}

static inline void id_list_add(GArray *ids, int64_t id) {
  g_array_append_val(ids, id);
}

struct span {
  int64_t id;
  int64_t count;
  enum item_state state;
  int64_t priority;
  int64_t place; /* orders a priority: the id, or a later one after a requeue */
  int64_t created_us;
  int64_t changed_us; /* when it entered its state */
  int64_t due_us;
  int64_t owner;
  int64_t attempts; /* spent */
  int64_t crashes;
  int64_t flags;
  int64_t batch;
  int64_t stage;
  size_t unique_size;
  char unique_key[UNIQUE_SIZE];
  char queue[NAME_SIZE];
  char key[NAME_SIZE];
  size_t payload_size; /* 0 if its payloads are stored apart */
  char payload[OWN_PAYLOAD_SIZE];
};

static inline int64_t span_last_id(const struct span *span) {
  return span->id + span->count - 1;
}

/* Adds one item like `model`, and returns its id. */
int64_t store_add_item(struct store *store, const struct span *model, struct bytes payload);
/* A hint that so many are about to be added. */
void store_expect_items(struct store *store, int64_t count);
/* An id that no item will have: a place behind everything pushed so far. */
int64_t store_new_place(struct store *store);
int64_t store_last_id(struct store *store);

/* Narrows the span, and its row, to the ids that it shares with `part`. */
void store_cut_span(struct store *store, struct span *span, struct range part);
/* Stores the span's state, which was `was`, and the fields that change with it. */
void store_update_span(struct store *store, const struct span *span, enum item_state was);
/* Stores its place and its unique key. */
void store_update_standing(struct store *store, const struct span *span);
/* Removes the items with their payloads, errors and notes. */
void store_remove_span(struct store *store, const struct span *span);

/* The payload of one of the span's items. It lasts as the span does, or to the store's next call.
 */
struct bytes store_payload(struct store *store, const struct span *span, int64_t id);
/* Calls `visit` for its first `most` items until it returns false, and counts the calls. */
int64_t store_each_payload(struct store *store, const struct span *span, int64_t most,
                           bool (*visit)(void *context, int64_t id, struct bytes payload),
                           void *context);
void store_replace_payload(struct store *store, struct span *span, int64_t id,
                           struct bytes payload);
