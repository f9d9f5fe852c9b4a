/* stamps.h: the time and the new ids that the store gave to one call. They are kept so that the
 * call can be undone and made again with the same result. ids.c implements this. */
#pragma once

#include "store/items.h"
#include "store/store.h"

/* Items and places share their ids, and so do owners and claim tokens. */
enum id_kind { ID_ITEM, ID_BATCH, ID_OWNER, ID_KINDS };

struct stamps {
  int64_t now_us;
  struct range ids[ID_KINDS];
};

/* Until store_end_stamps, the store's clock stands still, and `stamps` records what it gives out.
 * With `repeats`, it gives out what `stamps` holds instead, and uses that up. */
void store_begin_stamps(struct store *store, struct stamps *stamps, bool repeats);
void store_end_stamps(struct store *store);
/* After their call has been undone, keeps the ids up to those from going to anyone else. */
void store_reserve_ids(struct store *store, const int64_t last_ids[ID_KINDS]);
