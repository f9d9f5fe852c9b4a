#include "core/task.h"

#include "base/clock.h"
#include "core/message.h"
#include "core/push.h"
#include "store/tasks.h"
#include "store/values.h"

#define RUNS_KEPT 20
/* The named values in which Lua reads when each task last succeeded. */
#define SUCCESS_SPACE "task succeeded"
/* A clock set back by less is waited for, so that no slot runs twice, as in cron(8). */
#define FAR_FUTURE (3 * HOUR)
/* A slot in the last moment of a minute is seen in the next, and is still not missed. */
#define GRACE SECOND

/* The run that has yet to start, or NULL. */
static struct item *find_waiting(struct store *store, const char *name, struct selection *found) {
  char queue[NAME_SIZE];
  g_snprintf(queue, sizeof queue, TASK_QUEUE "%s", name);
  return store_select_queue(store, queue, STATE(READY) | STATE(DELAYED), 0, 1, found)
             ? SELECTED(found, 0)
             : NULL;
}

/* Otherwise it is a run that was interrupted, or is to be tried again. */
static bool is_untouched(const struct item *waiting) {
  return waiting->changed_us == waiting->created_us && !(waiting->flags & FLAG_HAS_STARTED);
}

/* A run's payload is its slot. */
static struct bytes write_slot(GString *message, int64_t slot_us) {
  message_start(message, 1);
  message_add_number(message, (uint64_t)slot_us);
  return bytes_in_string(message);
}

static int64_t push_slot(struct store *store, const char *name, int64_t slot_us) {
  g_autoptr(GString) message = g_string_new(NULL);
  return push_own_item(store, TASK_QUEUE, name,
                       push_item_new(store, NULL, write_slot(message, slot_us)));
}

int64_t task_queue_now(struct store *store, const char *name) {
  g_autoptr(Selection) found = selection_new();
  struct item *waiting = find_waiting(store, name, found);
  /* It is a whole second, as a schedule's slots are, because os.date takes no fraction. */
  if (waiting == NULL) return push_slot(store, name, store_now_us(store) / SECOND * SECOND);
  if (waiting->state == ITEM_DELAYED) item_move(waiting, ITEM_READY, 0);
  items_save(store, found);
  return waiting->id;
}

/* What is read about each task before any is fired. */
struct firing {
  const struct task *task;
  struct task_row row;
  bool has_waiting;
};

/* A later slot takes the place of one that has not started, unless every slot is to run. Behind a
 * run that is yet to be finished, it stays in the schedule until that has started again. */
static bool queue_slot(struct store *store, const struct firing *firing, int64_t slot_us) {
  const struct task *task = firing->task;
  g_autoptr(Selection) found = selection_new();
  struct item *waiting = firing->has_waiting ? find_waiting(store, task->name, found) : NULL;
  if (waiting == NULL) {
    push_slot(store, task->name, slot_us);
    return true;
  }
  if (task->catch_up == CATCH_UP_ALL || !is_untouched(waiting)) return false;
  g_autoptr(GString) message = g_string_new(NULL);
  store_replace_payload(store, found, waiting, write_slot(message, slot_us));
  items_save(store, found);
  return true;
}

bool task_slot_is_missed(int64_t slot_us, int64_t now_us) {
  return slot_us < MIN(now_us - now_us % MINUTE, now_us - GRACE);
}

/* Returns the cursor's new place. */
static int64_t follow(struct store *store, struct firing *firing, int64_t now_us) {
  const struct task *task = firing->task;
  struct task_row *row = &firing->row;
  int64_t slot_us = schedule_next(task->schedule, row->cursor_us);
  if (slot_us > now_us) return row->cursor_us;
  if (task->catch_up != CATCH_UP_ALL || row->paused) {
    slot_us = schedule_latest(task->schedule, row->cursor_us, now_us);
  }
  bool is_missed = task_slot_is_missed(slot_us, now_us);
  if (row->paused) return slot_us;
  if (is_missed && task->catch_up == CATCH_UP_NONE) return row->missed_us = slot_us;
  return queue_slot(store, firing, slot_us) ? slot_us : row->cursor_us;
}

static int64_t fire(struct store *store, struct firing *firing) {
  int64_t now_us = store_now_us(store);
  const struct task *task = firing->task;
  struct task_row *row = &firing->row;
  int64_t stored_us = row->cursor_us;
  bool is_new = strncmp(row->schedule, task->description, sizeof row->schedule - 1) != 0;
  if (is_new) {
    g_strlcpy(row->schedule, task->description, sizeof row->schedule);
    row->cursor_us = MAX(row->cursor_us, now_us - now_us % MINUTE - 1);
  }
  if (row->cursor_us > now_us + FAR_FUTURE) row->cursor_us = now_us;
  row->cursor_us = follow(store, firing, now_us);
  if (is_new || row->cursor_us != stored_us) store_set_task(store, task->name, row);
  return schedule_next(task->schedule, row->cursor_us);
}

static void read_firings(struct store *store, void *firings) {
  g_autoptr(Selection) found = selection_new();
  for (struct firing *firing = firings; firing->task != NULL; firing++) {
    store_get_task(store, firing->task->name, &firing->row);
    firing->has_waiting = find_waiting(store, firing->task->name, found) != NULL;
  }
}

void tasks_fire(struct store *store, const struct task *const *tasks, size_t count,
                int64_t *next_us) {
  g_autofree struct firing *firings = g_new0(struct firing, count + 1);
  for (size_t i = 0; i < count; i++) firings[i].task = tasks[i];
  store_gather(store, read_firings, firings);
  for (size_t i = 0; i < count; i++) next_us[i] = fire(store, &firings[i]);
}

void task_set_paused(struct store *store, const char *name, bool paused) {
  struct task_row row;
  store_get_task(store, name, &row);
  if (row.paused && !paused) row.cursor_us = MAX(row.cursor_us, store_now_us(store));
  row.paused = paused;
  store_set_task(store, name, &row);
  g_autoptr(Selection) found = selection_new();
  struct item *waiting = paused ? find_waiting(store, name, found) : NULL;
  if (waiting == NULL || !is_untouched(waiting)) return;
  item_move(waiting, ITEM_GONE, 0);
  items_save(store, found);
}

bool task_owns(const struct item *item) {
  return item->queue[0] == '@' && g_str_has_prefix(item->queue, TASK_QUEUE);
}

void task_note_run(struct store *store, const struct item *item, const struct ending *ending) {
  bool has_failed = ending->outcome == OUTCOME_RETRY || ending->outcome == OUTCOME_DEAD;
  struct task_run run = {
      .item = item->id,
      .slot_us = (int64_t)message_first_number(item->payload),
      .started_us = item->changed_us,
      .duration_us = ending->duration_us,
      .outcome = has_failed ? "failed" : outcome_names[ending->outcome],
      .error = bytes_in(ending->message),
      .traceback = bytes_in(ending->traceback),
  };
  store_add_run(store, item->queue + strlen(TASK_QUEUE), &run, RUNS_KEPT);
  if (ending->outcome != OUTCOME_DONE) return;
  /* This outlasts the runs, which a task that keeps failing soon replaces. */
  g_autoptr(GString) time = g_string_new(NULL);
  message_add_number(time, (uint64_t)store_now_us(store));
  store_set_value(store, SUCCESS_SPACE, bytes_of(item->queue + strlen(TASK_QUEUE)),
                  bytes_in_string(time));
}
