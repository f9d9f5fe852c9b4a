/* concurrency.h: what a job's transaction needs to know of the other processes' transactions.
 *
 * These serve a store whose jobs write under the one write lock, as on SQLite. Ask
 * store_has_versions first. Without them every table counts as changed, and of the rest only
 * store_version and store_ask_to_stop may be called. */
#pragma once

#include "store/items.h"
#include "store/query.h"

bool store_has_versions(const struct store *store);

/* The user's tables and the named values have a version, which rises with each write to them. This
 * gives the version that the open write transaction sees. */
int64_t store_version(struct store *store);
/* Those of the tables that may have been written since that version, by any program. Ask it in the
 * write transaction, or after the snapshot that is to be read has been taken. */
table_set store_changed_tables(struct store *store, table_set among, int64_t since_version);

/* Until it is dropped, queries that run apart see the store as it is now. It holds all that
 * *version does, and perhaps more. */
bool store_take_snapshot(struct store *store, int64_t *version, struct error *err);
/* No query may be running apart. */
void store_drop_snapshot(struct store *store);
/* Whether much has been written whose space cannot be reused while a snapshot lasts. */
bool store_has_long_log(struct store *store);

/* Whether another process waits for the write lock. Any thread may ask. */
bool store_is_awaited(struct store *store);
/* Asks the job of that item, or with id 0 any job of that queue, to stop if it holds the write
 * lock. Without `asks`, this withdraws the request. It needs no transaction. */
void store_ask_to_stop(struct store *store, const char *queue, int64_t id, bool asks);
bool store_is_asked_to_stop(struct store *store, const char *queue, struct range ids);
/* A request to the jobs of a batch is made for the queue "@batch ID", which cannot exist. */
bool store_is_batch_asked_to_stop(struct store *store, int64_t batch);
