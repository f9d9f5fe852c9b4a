#include "supervisor/process_pool.h"

#include <assert.h>

#include "base/clock.h"

/* An extra process is retired once it has not been needed for this long. */
#define SPARE_US (5 * SECOND)
#define MOST_EXTRA_PROCESSES 64

void pool_clear(struct process_pool *pool) {
  g_queue_clear_full(&pool->processes, (GDestroyNotify)process_free);
  g_queue_clear_full(&pool->notices, g_free);
}

int64_t pool_post(struct process_pool *pool, const struct message *notice) {
  assert(notice->kind == MESSAGE_CRASH_REPORT || notice->kind == MESSAGE_RELOADED);
  struct message *copy = g_memdup2(notice, sizeof *notice);
  copy->number = ++pool->last_notice;
  g_queue_push_tail(&pool->notices, copy);
  return copy->number;
}

struct message *pool_take_notice(struct process_pool *pool, int64_t number) {
  for (GList *link = pool->notices.head; link != NULL; link = link->next) {
    struct message *notice = link->data;
    if (notice->number != number) continue;
    g_queue_delete_link(&pool->notices, link);
    return notice;
  }
  return NULL;
}

void pool_deliver(struct process_pool *pool, int listener, const char *address) {
  EACH_PROCESS(process, pool) {
    if (process->state == PROCESS_LOADING) continue;
    const GList *next = pool->notices.head;
    for (; next != NULL; next = next->next) {
      const struct message *notice = next->data;
      if (notice->number <= process->last_notice) continue;
      /* A retiring process would describe the engine by scripts that are no longer in use. */
      if (notice->kind == MESSAGE_RELOADED && process->state == PROCESS_RETIRING) continue;
      if (!channel_send(process->channel, notice, -1)) break;
      process->last_notice = notice->number;
    }
    if (next == NULL && process->state == PROCESS_LOADED) process_go(process, listener, address);
  }
}

int64_t pool_balance(struct process_pool *pool, const struct process *canary, int64_t usual,
                     bool is_service) {
  int64_t count = 0;
  int64_t free_count = 0;
  struct process *spare = NULL;
  EACH_PROCESS(process, pool) {
    if (process == canary || process->is_helper) continue;
    /* A process also retires of its own accord, on SIGTERM or when it is short of descriptors. */
    if (process->state != PROCESS_RETIRING && process->status->order != ORDER_WORK) {
      process_order(process, ORDER_RETIRE);
    }
    if (process->state == PROCESS_RETIRING) {
      if (!is_service) return 0; /* Only one process at a time may direct a command. */
      continue;
    }
    count++;
    if (process_is_stuck(process)) continue;
    free_count++;
    spare = process;
  }
  int64_t now_us = clock_steady_us();
  if (free_count < 2) pool->last_needed_us = now_us;
  if (count < usual) return usual - count;
  if (count > usual && now_us - pool->last_needed_us > SPARE_US) process_order(spare, ORDER_RETIRE);
  return is_service && free_count == 0 && count < usual + MOST_EXTRA_PROCESSES;
}
