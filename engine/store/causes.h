/* causes.h: how many of a queue's items are dead, for each kind of error. Like a queue's counts,
 * these are kept and not counted. */
#pragma once

#include "base/bytes.h"
#include "store/items.h"

#define CAUSE_SIZE 200

/* What errors of one kind share: the start of the first line, with # for each word that has a
 * digit, since those are ids, times and sizes. A line number and a status stay as they are. */
void cause_of(struct bytes message, char cause[CAUSE_SIZE]);

/* Adds `change` to the count for the last error of the span, which its items share. */
void store_count_cause(struct store *store, const struct span *span, int64_t change);
/* Visits the `limit` commonest. `visit` must leave the store alone. */
void store_each_cause(struct store *store, const char *queue, int64_t limit,
                      void (*visit)(void *context, const char *cause, int64_t count),
                      void *context);
