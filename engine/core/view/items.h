/* items.h: what users and operators can see of items. No `visit` here may use the store. */
#pragma once

#include "core/item.h"
#include "store/notes.h"

/* The id of the latest item of any queue. */
int64_t view_last_id(struct store *store);
/* Selects a queue's next items in those states, by id. It takes one increment at most. */
bool view_items(struct store *store, const char *queue, unsigned states, int64_t after_id,
                int64_t limit, struct selection *page);
/* Selects the first children that an item waits for, which are none unless it is parked. */
void view_children(struct store *store, int64_t id, guint limit, struct selection *found);

struct bytes view_payload(struct store *store, struct selection *selection, struct item *item);
/* These two say whether there is any. The result is appended. */
bool view_result(struct store *store, const struct item *item, GString *result);
bool view_progress(struct store *store, const struct item *item, struct progress *progress);

/* Visits the item's latest `limit` errors, oldest first. */
void view_errors(struct store *store, const struct item *item, int64_t limit,
                 void (*visit)(void *context, const struct item_error *), void *context);
/* Visits the latest error of each of a selection's first `count` items, lowest id first. */
void view_last_errors(struct store *store, const struct selection *selection, guint count,
                      void (*visit)(void *context, int64_t item, const struct item_error *),
                      void *context);
/* Visits what an item's steps, sleeps, signals and children have left it. */
void view_notes(struct store *store, int64_t id, void (*visit)(void *context, const struct note *),
                void *context);
