/* access.h: how user code gets at the store.
 *
 * An executor's jobs share one transaction, each within a savepoint that opens at its first write
 * and closes when it waits or ends. Outside a job, each write is a transaction that is synced
 * before the call returns. */
#pragma once

#include "executor/executor.h"

enum access {
  ACCESS_PEEK,   /* reads what does not depend on items */
  ACCESS_READ,   /* reads, and sees the endings of this executor's earlier jobs */
  ACCESS_APPEND, /* writes what does not depend on items */
  ACCESS_WRITE,
  ACCESS_DRAFT, /* appends what nobody relies on yet, so it is not synced */
};

/* Borrows the store, or fails. Until access_end, nothing may raise a Lua error. */
struct store *access_begin(struct executor *executor, enum access access, struct error *err);
/* `ok` says whether the caller's own work succeeded; if not, err has why. Fails if either that or
 * the store did. A failure of the store also ends the executing job. */
bool access_end(struct executor *executor, bool ok, struct error *err);

/* The user's transactions, which nest. */
bool transaction_begin(struct executor *executor, struct error *err);
bool transaction_end(struct executor *executor, bool keep, struct error *err);
/* Outside a job: puts what this executor has committed on disk, unless it is there. */
bool executor_sync(struct executor *executor, struct error *err);
/* store_backup and store_verify, which must be outside any transaction. */
bool executor_backup(struct executor *executor, const char *path, struct error *err);
bool executor_verify(struct executor *executor, struct error *err);

/* Whether a write is open: the executing job's, or a transaction outside one. */
bool access_is_writing(const struct executor *executor);
