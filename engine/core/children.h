/* children.h: the items that job:call pushes, and that its own item then waits for.
 *
 * A child knows its parent and its position in the call, and the parked parent has its children's
 * ids and counts those that are left. The children that end in one transaction leave their parent
 * one note of results and one of failures, each a list of positions and values. The notes' names
 * start with that of the call's own. A job pushes a child for each position that has neither, so a
 * failure that is forgotten, or a child that was cancelled with its parent's batch, is made good.
 */
#pragma once

#include "core/parking.h"

/* Pushes the children of an array of parked_item, and notes their ids in their parents. */
void children_push(struct store *store, struct selection *selection, const GArray *parked);
/* Hands these children's answers to their parents, and wakes each that has none left. They must
 * have been saved. */
void children_report(struct store *store, GPtrArray *children);
/* Cancels one increment of the children whose parents no longer wait for them. */
void children_cancel_orphans(struct store *store);

/* Appends the ids of a parked item's children to an array of struct range. */
void children_add_ranges(const struct parking *parking, GArray *ranges);
/* Selects the first `limit` children that a parked item still waits for. */
void children_select(struct store *store, const struct parking *parking, guint limit,
                     struct selection *found);
/* The id of that item or of its nearest ancestor that a child with this queue and key would have to
 * wait behind, or 0. `pushed_order` is as in struct item. This only reads. */
int64_t children_find_ahead(struct store *store, int64_t parent, const char *queue,
                            struct bytes key, unsigned pushed_order);
