/* error_groups.h: how many of a queue's items are dead, for each kind of error. Each dead item
 * names its group, and the store keeps the groups' sizes as such items come and go. */
#pragma once

#include "store/items.h"

#define ERROR_GROUP_SIZE 200

/* Visits the `limit` largest groups. `visit` must leave the store alone. */
void store_each_error_group(struct store *store, const char *queue, int64_t limit,
                            void (*visit)(void *context, const char *group, int64_t count),
                            void *context);

/* The store calls the rest itself. The changes start as zeros, and borrow the items. */
struct error_group_changes {
  GHashTable *counts; /* The change to each group, under one item of that group. */
};
void error_groups_count(struct error_group_changes *changes, const struct item *item, int change);
void error_groups_write(struct store *store, struct error_group_changes *changes);
