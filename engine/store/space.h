/* space.h: giving the disk back the space that a backlog has left free in the store's file.
 *
 * Free space is used again by the next items, so a store keeps some, and keeps all of it while its
 * contents are growing or shrinking fast. A database server manages its own files, and there is
 * never anything to shrink. */
#pragma once

#include "store/store.h"

/* Whether much of the file is free. This only reads. */
bool store_has_free_space(struct store *store);
/* Whether the size of the contents has also changed little over the last seconds. It compares what
 * it finds with what an earlier call found, so call it now and then. */
bool store_should_shrink(struct store *store);
/* Once either has said so, this gives back one increment, and returns whether there is more. */
bool store_shrink(struct store *store);

/* These two remove what the files still hold of deleted rows. Call the first until it returns
 * false, each time in a write transaction of its own, and then the second. That one returns true
 * for as long as other connections keep the write-ahead log in use. */
bool store_drop_free_pages(struct store *store);
bool store_empty_log(struct store *store);
