/* history.h: what users and operators can see of finished items. store/history.h describes queries
 * and cursors. No `visit` here may use the store. */
#pragma once

#include "core/record.h"

/* Visits at most `limit` records, and returns the cursor to go on from. */
int64_t view_records(struct store *store, const struct history_query *query, int64_t cursor,
                     int64_t limit, void (*visit)(void *context, const struct found_record *),
                     void *context);
/* Adds some of the matching records to *count, and returns the cursor to go on from. */
int64_t view_count_records(struct store *store, const struct history_query *query, int64_t cursor,
                           int64_t *count);
