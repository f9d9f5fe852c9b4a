/* claim.h: choosing the items that run next, and what the holder of a claim can do by hand. */
#pragma once

#include "core/queue.h"

struct claimed_item {
  int64_t id;
  int64_t created_us;
  int64_t ready_us; /* since when it could have run */
  int64_t attempts;
  int64_t crashes;
  int64_t batch;
  int64_t stage;
  int64_t flags;
  size_t offset; /* of its payload in `payloads` */
  size_t size;
};

/* What one or more claims took. */
struct prefetch {
  GArray *items; /* of claimed_item */
  GString *payloads;
};
#define PREFETCHED(prefetch, index) (&g_array_index((prefetch)->items, struct claimed_item, index))

void prefetch_init(struct prefetch *prefetch);
void prefetch_empty(struct prefetch *prefetch);
void prefetch_destroy(struct prefetch *prefetch);
/* Adds an item of the span, whose payload is the last `size` bytes of `payloads`. */
void prefetch_add(struct prefetch *prefetch, const struct span *span, int64_t id, size_t size);
struct bytes prefetch_payload(const struct prefetch *prefetch, const struct claimed_item *item);

struct claim {
  const char *queue;
  int64_t owner;
  struct reach reach;
  int64_t count;
  int64_t at_once; /* so many will start now; the rest are claimed ahead */
  int64_t per_key; /* 0 for no limit */
};

/* Leases items to a process, and returns how many. It stops short once the prefetch is a few
 * megabytes, and passes over keys that are resting or at their limit. It sets *goes_on if it moved
 * some aside, in which case another claim may find more. */
int64_t claim_lease(struct store *store, const struct claim *claim, const struct queue_row *row,
                    struct prefetch *prefetch, bool *goes_on);

/* Claims by hand until `expires_us`, whatever holds the queue's worker back. Returns the token. */
int64_t claim_by_hand(struct store *store, const char *queue, int64_t count, int64_t expires_us,
                      struct prefetch *prefetch);
/* Returns false once someone else has taken the item. */
bool claim_extend(struct store *store, int64_t id, int64_t token, int64_t expires_us);
/* Does nothing in that case. `span` is left as the item's, and spares the next call a search if it
 * holds that one too. Set its count to 0 at first, and after any other change to the items. */
void claim_set_payload(struct store *store, struct span *span, int64_t id, int64_t token,
                       struct bytes payload);
