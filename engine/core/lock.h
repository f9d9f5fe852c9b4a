/* lock.h: who may have a named lock. It holds while its owner lives, or if it is persistent until
 * it expires. Those who wait for it are served in the order of their tickets. */
#pragma once

#include "store/locks.h"

#define LOCK_NAME_SIZE 1000

struct lock_request {
  struct bytes name;
  int64_t owner;
  int64_t holder;
  int64_t item;
  int64_t ttl_us; /* 0 unless it is to be persistent */
  bool takes;     /* or it only wants to know that the lock is free */
  int64_t ticket; /* 0 until it stands in line */
};

/* Reads the lock, if it is held. */
bool lock_find(struct store *store, struct bytes name, struct lock_row *row);
/* Whether lock_grant may be called. It only reads. */
bool lock_can_grant(struct store *store, const struct lock_request *request);
/* Takes the lock and returns its token. A holder that asks again keeps the token that it has. */
int64_t lock_grant(struct store *store, const struct lock_request *request, bool *was_held);

/* Returns the ticket. */
int64_t lock_join_line(struct store *store, const struct lock_request *request);
void lock_leave_line(struct store *store, struct bytes name, int64_t ticket);

/* These say whether the lock was still held under that token. To release, 0 matches any. */
bool lock_extend(struct store *store, struct bytes name, int64_t token, int64_t ttl_us);
bool lock_release(struct store *store, struct bytes name, int64_t token);
