#include "core/task.h"

#include "base/clock.h"
#include "core/message.h"
#include "core/queue.h"
#include "store/tasks.h"

#define RUNS_KEPT 20
/* A clock set back by less is waited for, so that no slot runs twice, as in cron(8). */
#define FAR_FUTURE (3 * HOUR)
/* A slot in the last moment of a minute is seen in the next, and is still not missed. */
#define GRACE SECOND

static bool find_waiting(struct store *store, const char *name, struct span *waiting) {
  struct span model = queue_model(store, TASK_QUEUE, name);
  g_autoptr(GArray) spans = spans_new();
  bool found = store_spans_of(store, model.queue, ITEM_READY, 0, 1, spans) ||
               store_spans_of(store, model.queue, ITEM_DELAYED, 0, 1, spans);
  if (found) *waiting = *SPAN_AT(spans, 0);
  return found;
}

/* Or else it is a run that was interrupted, or is to be tried again. */
static bool is_untouched(const struct span *waiting) {
  return waiting->changed_us == waiting->created_us;
}

/* Gives the slot to the waiting item, or with NULL to a new one. Returns the item's id. */
static int64_t put_slot(struct store *store, const char *name, int64_t slot_us,
                        struct span *waiting) {
  g_autoptr(GString) message = g_string_new(NULL);
  message_start(message, 1);
  message_add_number(message, (uint64_t)slot_us);
  struct bytes payload = {message->str, message->len};
  if (waiting != NULL) {
    store_replace_payload(store, waiting, waiting->id, payload);
    return waiting->id;
  }
  struct span model = queue_model(store, TASK_QUEUE, name);
  return queue_push(store, &model, payload);
}

int64_t task_queue_now(struct store *store, const char *name) {
  struct span waiting;
  if (!find_waiting(store, name, &waiting)) {
    /* A whole second, as a schedule's slots are: os.date takes no fraction. */
    return put_slot(store, name, store_now_us(store) / SECOND * SECOND, NULL);
  }
  if (waiting.state == ITEM_DELAYED) queue_put_off(store, &waiting, 0);
  return waiting.id;
}

/* A later slot takes the place of one that has not started, unless every slot is to run. Behind a
 * run that is yet to be finished, it stays in the schedule until that has started again. */
static bool queue_slot(struct store *store, const struct task *task, int64_t slot_us) {
  struct span waiting = {0};
  if (find_waiting(store, task->name, &waiting) &&
      (task->catch_up == CATCH_UP_ALL || !is_untouched(&waiting))) {
    return false;
  }
  put_slot(store, task->name, slot_us, waiting.id != 0 ? &waiting : NULL);
  return true;
}

/* Returns the cursor's new place. */
static int64_t follow(struct store *store, const struct task *task, const struct task_row *row,
                      int64_t now_us) {
  int64_t slot_us = schedule_next(task->schedule, row->cursor_us);
  if (slot_us > now_us) return row->cursor_us;
  if (task->catch_up != CATCH_UP_ALL || row->paused) {
    slot_us = schedule_latest(task->schedule, row->cursor_us, now_us);
  }
  bool is_missed = slot_us < MIN(now_us - now_us % MINUTE, now_us - GRACE);
  if (row->paused || (is_missed && task->catch_up == CATCH_UP_NONE)) return slot_us;
  return queue_slot(store, task, slot_us) ? slot_us : row->cursor_us;
}

int64_t task_fire(struct store *store, const struct task *task) {
  int64_t now_us = store_now_us(store);
  struct task_row row;
  store_get_task(store, task->name, &row);
  int64_t stored_us = row.cursor_us;
  bool is_new = strncmp(row.schedule, task->description, sizeof row.schedule - 1) != 0;
  if (is_new) {
    g_strlcpy(row.schedule, task->description, sizeof row.schedule);
    row.cursor_us = MAX(row.cursor_us, now_us - now_us % MINUTE - 1);
  }
  if (row.cursor_us > now_us + FAR_FUTURE) row.cursor_us = now_us;
  row.cursor_us = follow(store, task, &row, now_us);
  if (is_new || row.cursor_us != stored_us) store_set_task(store, task->name, &row);
  return schedule_next(task->schedule, row.cursor_us);
}

void task_set_paused(struct store *store, const char *name, bool paused) {
  struct task_row row;
  store_get_task(store, name, &row);
  if (row.paused && !paused) row.cursor_us = MAX(row.cursor_us, store_now_us(store));
  row.paused = paused;
  store_set_task(store, name, &row);
  struct span waiting;
  if (paused && find_waiting(store, name, &waiting) && is_untouched(&waiting)) {
    store_remove_span(store, &waiting);
  }
}

bool task_owns(const struct span *span) {
  return strncmp(span->queue, TASK_QUEUE, strlen(TASK_QUEUE)) == 0;
}

void task_note_run(struct store *store, const struct span *span, const struct ending *ending) {
  bool has_failed = ending->outcome == OUTCOME_RETRY || ending->outcome == OUTCOME_DEAD;
  for (int64_t id = span->id; id < span->id + span->count; id++) {
    struct task_run run = {
        .item = id,
        .slot_us = (int64_t)message_first_number(store_payload(store, span, id)),
        .started_us = span->changed_us,
        .duration_us = ending->duration_us,
        .outcome = has_failed ? "failed" : outcome_names[ending->outcome],
        .error = bytes_in(ending->message),
        .traceback = bytes_in(ending->traceback),
    };
    store_add_run(store, span->queue + strlen(TASK_QUEUE), &run, RUNS_KEPT);
  }
}
