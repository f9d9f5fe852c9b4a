/* scheduler.c: when to ask core/task.h about each task. Every process does so; the store's cursor
 * sees to it that only the first one queues the slot. */
#include "executor/state.h"

struct entry {
  struct task task;
  int64_t next_us;
  bool is_held; /* its next slot has come, and waits for the one before to start */
};

struct scheduler {
  GArray *entries;
  int64_t next_us;
  int64_t seen_us; /* the latest time that the clock showed */
  bool has_held;
  bool has_fired; /* in the open transaction */
};

static void clear_entry(void *pointer) {
  struct task *task = &((struct entry *)pointer)->task;
  g_free((char *)task->name);
  g_free((char *)task->description);
  schedule_free((struct schedule *)task->schedule);
}

void executor_add_task(struct executor *executor, const struct task *task,
                       struct schedule *schedule) {
  if (executor->scheduler == NULL) {
    executor->scheduler = g_new0(struct scheduler, 1);
    executor->scheduler->entries = g_array_new(false, false, sizeof(struct entry));
    g_array_set_clear_func(executor->scheduler->entries, clear_entry);
  }
  struct entry entry = {
      {g_strdup(task->name), g_strdup(task->description), schedule, task->catch_up}};
  g_array_append_val(executor->scheduler->entries, entry);
  executor->scheduler->next_us = 0;
}

void scheduler_free(struct scheduler *scheduler) {
  if (scheduler == NULL) return;
  g_array_unref(scheduler->entries);
  g_free(scheduler);
}

static void ask_all_again(struct scheduler *scheduler) {
  for (guint i = 0; i < scheduler->entries->len; i++) {
    g_array_index(scheduler->entries, struct entry, i).next_us = 0;
  }
  scheduler->next_us = 0;
}

int64_t scheduler_next_us(struct executor *executor) {
  struct scheduler *scheduler = executor->scheduler;
  if (scheduler == NULL) return NEVER;
  int64_t now_us = store_now_us(executor->store);
  if (now_us < scheduler->seen_us - SECOND) ask_all_again(scheduler); /* it was set back */
  scheduler->seen_us = now_us;
  return scheduler->next_us;
}

void scheduler_store(struct executor *executor) {
  struct scheduler *scheduler = executor->scheduler;
  int64_t now_us = store_now_us(executor->store);
  if (scheduler == NULL || (scheduler->next_us > now_us && !scheduler->has_held)) return;
  scheduler->next_us = NEVER;
  scheduler->has_held = false;
  scheduler->has_fired = true;
  for (guint i = 0; i < scheduler->entries->len; i++) {
    struct entry *entry = &g_array_index(scheduler->entries, struct entry, i);
    if (entry->next_us <= now_us || entry->is_held) {
      int64_t next_us = task_fire(executor->store, &entry->task);
      entry->is_held = next_us <= now_us;
      entry->next_us = entry->is_held ? now_us + SECOND : next_us;
    }
    scheduler->has_held |= entry->is_held;
    scheduler->next_us = MIN(scheduler->next_us, entry->next_us);
  }
}

void scheduler_finish(struct executor *executor, bool committed) {
  struct scheduler *scheduler = executor->scheduler;
  if (scheduler == NULL) return;
  if (scheduler->has_fired && !committed) ask_all_again(scheduler);
  scheduler->has_fired = false;
}
