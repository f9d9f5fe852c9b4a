/* gather.h: making many views at the cost of a few round trips. */
#pragma once

#include "store/store.h"

/* Calls `views`, which may only read, as store_gather does: only its last call counts. */
static inline void view_gather(struct store *store, void (*views)(struct store *, void *context),
                               void *context) {
  store_gather(store, views, context);
}
