/* processes.h: what operators can see of the processes that use a store, and of their locks. */
#pragma once

#include "core/lock.h"
#include "store/owners.h"

/* Reads the living process that follows `process->id` over it. Start with zeros. */
bool view_next_process(struct store *store, struct owner *process);
/* Reads a process, living or not. It returns false for an id that is no process's. */
bool view_process(struct store *store, int64_t id, struct owner *process);
/* Selects the items whose jobs a process is running, queue by queue. */
void view_running(struct store *store, int64_t process, struct selection *running);

/* Writes the next name of a stored lock over `name`. The lock may no longer be held. */
bool view_next_lock(struct store *store, GString *name);
/* Reads the living waiter that follows `waiter->ticket` over it. Start with zeros. */
bool view_next_waiter(struct store *store, struct bytes name, struct waiter_row *waiter);
