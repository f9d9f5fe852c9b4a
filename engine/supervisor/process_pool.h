/* process_pool.h: a supervisor's processes as a whole: how many there should be, and their notices.
 *
 * A notice is something that the supervisor needs to have stored: a crash report, or the outcome of
 * a reload. Any one process may be stuck or about to die, so every process is sent every notice,
 * until one of them says that it has stored it. */
#pragma once

#include "supervisor/process.h"

/* An empty pool is all zeros. */
struct process_pool {
  GQueue processes; /* The oldest comes first. */
  GQueue notices;   /* Each is a struct message. */
  int64_t last_notice;
  int64_t last_needed_us; /* When there was last no process to spare. */
};

/* NOLINTBEGIN(bugprone-macro-parentheses): `member` is the name that it declares */
#define EACH_PROCESS(member, pool)                                            \
  for (GList *link = (pool)->processes.head; link != NULL; link = link->next) \
    for (struct process *member = link->data; member != NULL; member = NULL)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Forgets the processes, and leaves them running. */
void pool_clear(struct process_pool *pool);

/* Copies the notice, and returns the number that it has given it. */
int64_t pool_post(struct process_pool *pool, const struct message *notice);
/* Stops sending that notice, and gives it to the caller to free. It is NULL the second time. */
struct message *pool_take_notice(struct process_pool *pool, int64_t number);
/* Sends each process the notices that it lacks, as far as it has room for them. One that has loaded
 * and has them all is then told to go. */
void pool_deliver(struct process_pool *pool, int listener, const char *address);

/* Returns how many processes to start, for `usual` to be at work beside the canary and the helpers.
 * A service gets one more while all are stuck, and one that is no longer needed is retired. */
int64_t pool_balance(struct process_pool *pool, const struct process *canary, int64_t usual,
                     bool is_service);
