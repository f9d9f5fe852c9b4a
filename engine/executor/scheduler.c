#include "executor/scheduler.h"

struct entry {
  struct task task;
  int64_t next_us;
  bool is_overdue; /* Its next slot has come, and waits for the one before to start. */
};

struct scheduler {
  struct store *store;
  GArray *entries;
  int64_t next_us;
  int64_t seen_us; /* The clock showed this when it was last read. */
  bool has_overdue;
  bool has_fired; /* The open transaction holds the work of scheduler_store. */
};

static void ask_all_again(struct scheduler *scheduler) {
  for (guint i = 0; i < scheduler->entries->len; i++) {
    scheduler->next_us = g_array_index(scheduler->entries, struct entry, i).next_us = 0;
  }
}

static void finish(void *self, bool committed) {
  struct scheduler *scheduler = self;
  if (scheduler->has_fired && !committed) ask_all_again(scheduler);
  scheduler->has_fired = false;
}

static void clear_entry(void *entry) {
  struct task *task = &((struct entry *)entry)->task;
  g_free((char *)task->name);
  g_free((char *)task->description);
  schedule_free((struct schedule *)task->schedule);
}

struct scheduler *scheduler_new(struct store *store, struct transaction *transaction) {
  struct scheduler *scheduler = g_new(struct scheduler, 1);
  *scheduler = (struct scheduler){store, g_array_new(false, false, sizeof(struct entry)), NEVER};
  g_array_set_clear_func(scheduler->entries, clear_entry);
  transaction_join(transaction, (struct participant){scheduler, .finish = finish});
  return scheduler;
}

void scheduler_free(struct scheduler *scheduler) {
  g_array_unref(scheduler->entries);
  g_free(scheduler);
}

void scheduler_add(struct scheduler *scheduler, const struct task *task,
                   struct schedule *schedule) {
  struct entry entry = {
      {g_strdup(task->name), g_strdup(task->description), schedule, task->catch_up}};
  g_array_append_val(scheduler->entries, entry);
  scheduler->next_us = 0;
}

int64_t scheduler_next_us(struct scheduler *scheduler) {
  int64_t now_us = store_now_us(scheduler->store);
  if (now_us < scheduler->seen_us - SECOND) ask_all_again(scheduler); /* The clock was set back. */
  scheduler->seen_us = now_us;
  return scheduler->next_us;
}

void scheduler_store(struct scheduler *scheduler) {
  int64_t now_us = store_now_us(scheduler->store);
  if (scheduler->next_us > now_us && !scheduler->has_overdue) return;
  scheduler->next_us = NEVER;
  scheduler->has_overdue = false;
  scheduler->has_fired = true;
  g_autoptr(GPtrArray) due = g_ptr_array_new();
  for (guint i = 0; i < scheduler->entries->len; i++) {
    struct entry *entry = &g_array_index(scheduler->entries, struct entry, i);
    if (entry->next_us <= now_us || entry->is_overdue) g_ptr_array_add(due, &entry->task);
  }
  g_autofree int64_t *slots_us = g_new(int64_t, due->len);
  tasks_fire(scheduler->store, (const struct task **)due->pdata, due->len, slots_us);
  for (guint i = 0, fired = 0; i < scheduler->entries->len; i++) {
    struct entry *entry = &g_array_index(scheduler->entries, struct entry, i);
    if (fired < due->len && due->pdata[fired] == &entry->task) {
      int64_t next_us = slots_us[fired++];
      entry->is_overdue = next_us <= now_us;
      entry->next_us = entry->is_overdue ? now_us + SECOND : next_us;
    }
    scheduler->has_overdue |= entry->is_overdue;
    scheduler->next_us = MIN(scheduler->next_us, entry->next_us);
  }
}
