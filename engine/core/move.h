/* move.h: moves everything to another store. store/move.h describes the steps. */
#pragma once

#include "store/move.h"

/* Sets *items to how many the target holds. It opens both stores itself. */
static inline bool move_store(const struct move *move, int64_t *items, struct error *err) {
  return store_move(move, items, err);
}
