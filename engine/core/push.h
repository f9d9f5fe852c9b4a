/* push.h: putting items into queues.
 *
 * To push, describe each item in a struct item: its queue, payload and options, and in `due_us` the
 * time from which it may run. Its state is ITEM_READY for an ordinary push, and becomes
 * ITEM_DELAYED if that time is yet to come. */
#pragma once

#include "core/item.h"

/* A ready item with no options, created now. It borrows the queue's name and the payload. */
struct item push_item_new(struct store *store, const char *queue, struct bytes payload);

/* Pushes the items in order, and sets their ids. A duplicate gets minus the id of its twin. */
void push_items(struct store *store, struct item *items, size_t count);
/* Pushes an item to the engine's own queue whose name is the two parts, and returns its id. */
int64_t push_own_item(struct store *store, const char *prefix, const char *name, struct item item);

/* A long file goes in as hidden items, in as many transactions as it takes, and is then published.
 * What an owner has not begun to publish when it dies is removed. */
void push_hidden(struct store *store, struct item *items, size_t count, int64_t owner);
/* Publishes one increment, and returns how many of those were not duplicates. The first call
 * decides: if the owner dies after it, the rest are published for it. */
int64_t push_publish(struct store *store, const char *queue, int64_t owner, bool *has_more);
/* Publishes or removes one increment of what a dead owner left hidden in that queue. It returns
 * whether any is left. */
bool push_recover_hidden(struct store *store, const char *queue, int64_t owner);

/* Admits one increment of what applications have offered through SQL. */
void push_admit_offers(struct store *store);
