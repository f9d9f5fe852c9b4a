/* pool.h: a supervisor's processes as a whole: how many there should be, and what they are told. */
#pragma once

#include "supervisor/process.h"

/* Start it as all zeros. */
struct process_pool {
  GQueue processes; /* oldest first */
  GQueue notices;   /* of message: every process gets each, until one has stored it */
  int64_t last_notice;
  int64_t last_needed_us; /* the processes beyond the usual number */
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
 * is then told to go, so it stores the crash_reports before it starts a job that may be slow. */
void pool_deliver(struct process_pool *pool, int listener, const char *address);

int64_t pool_count_helpers(const struct process_pool *pool);
/* How many processes to start, for `usual` to be at work beside the canary and the helpers. A
 * service gets one more while all are stuck, and those that are spare again are retired. */
int64_t pool_balance(struct process_pool *pool, const struct process *canary, int64_t usual,
                     bool is_service);
