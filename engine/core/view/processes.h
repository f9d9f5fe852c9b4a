/* processes.h: what operators can see of the processes that use a store, and of their locks. */
#pragma once

#include "core/lock.h"
#include "store/owners.h"

/* A struct owner for each living process. */
GArray *view_processes(struct store *store);
/* Reads a process, living or not. It returns false for an id that is no process's. */
bool view_process(struct store *store, int64_t id, struct owner *process);
/* Selects the items whose jobs a process is running, queue by queue. */
void view_running(struct store *store, int64_t process, struct selection *running);

/* The name of each stored lock, as a GBytes. The lock may no longer be held. */
GArray *view_locks(struct store *store);
/* A struct waiter_row for each living waiter, in order. */
GArray *view_waiters(struct store *store, struct bytes name);
