/* offers.h: what applications have pushed through the SQL function luajobs.push. That takes none of
 * the engine's locks, so it only offers an item, which the engine then admits under its rules. */
#pragma once

#include "store/items.h"

/* Removes one increment of the offers, and appends them to `items`, an array of struct item.
 * Their bytes belong to `memory`. Their `unique` is the text that the application gave. */
void store_take_offers(struct store *store, GArray *items, GStringChunk *memory);
