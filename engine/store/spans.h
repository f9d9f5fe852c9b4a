/* spans.h: finding items. Each search reads one index in order, so none costs more with a backlog.
 *
 * Those that take `found` replace its contents with spans, at most `limit`, and say if there are
 * any. They return copies, so the caller may change the store while it walks them. */
#pragma once

#include "store/items.h"

GArray *spans_new(void);
#define SPAN_AT(spans, index) (&g_array_index(spans, struct span, index))

bool store_find_span(struct store *store, int64_t id, struct span *span);
/* The spans that share an id with the range. */
bool store_spans_in(struct store *store, struct range ids, GArray *found);
/* By id, those whose last id is in the list. */
bool store_spans_ending_at(struct store *store, const GArray *ids, GArray *found);
/* By id, starting with the span that holds the first item after `after_id`. */
bool store_spans_of(struct store *store, const char *queue, enum item_state state, int64_t after_id,
                    int64_t limit, GArray *found);
/* Those of any queue whose `due` has come, earliest first. */
bool store_spans_due(struct store *store, int64_t from_us, int64_t until_us, int64_t limit,
                     GArray *found);
/* The earliest `due`, end of a rest or expiry of a lock, or NEVER. */
int64_t store_next_due_us(struct store *store);
/* Live items with the same queue and unique key as `model`. */
bool store_spans_like(struct store *store, const struct span *model, int64_t limit, GArray *found);
/* A batch's spans in one state, by stage and place, within the given stages. */
bool store_spans_of_batch(struct store *store, int64_t batch, enum item_state state,
                          int64_t first_stage, int64_t last_stage, int64_t limit, GArray *found);

/* Which ready items a claim may take: members of a batch, and others up to a place. */
struct reach {
  int64_t batch;      /* only this batch's members, unless 0 */
  int64_t last_place; /* 0 for members alone, INT64_MAX for everything */
};

/* In the order of claiming, and no more than it takes to hold `items` items. */
bool store_spans_ready(struct store *store, const char *queue, struct reach reach, int64_t items,
                       int64_t limit, GArray *found);
/* The first name after `name` of a queue that has ready items, written over it. */
bool store_next_ready_queue(struct store *store, char name[NAME_SIZE]);

/* For keys that take turns: the highest priority up to `at_most` that has ready items; the first
 * such span of each key from `from_key` on; and the first that has no key. */
bool store_top_priority(struct store *store, const char *queue, int64_t at_most, int64_t *priority);
bool store_spans_keyed(struct store *store, const char *queue, int64_t priority,
                       const char *from_key, int64_t limit, GArray *found);
bool store_next_unkeyed(struct store *store, const char *queue, int64_t priority,
                        struct span *span);
