/* history.h: keeping queues out of the history, and erasing from it. record.h says what a record
 * holds, and view/history.h reads them. */
#pragma once

#include "store/history.h"

/* Names the queues that keep no history, or with NULL says that none keeps any. It takes over the
 * list, and needs no transaction. */
void history_exclude(struct store *store, char **queues);

/* Removes one increment of the matching records, adds their number to *count, and returns the
 * cursor to go on from. */
int64_t history_erase(struct store *store, const struct history_query *query, int64_t cursor,
                      int64_t *count);
/* These two remove what the store's files still hold of erased records (store/space.h). Each
 * returns whether to call it again. */
bool history_drop_free_pages(struct store *store);
bool history_empty_log(struct store *store);
