#include "core/stored_schedule.h"

#include "core/push.h"
#include "core/task.h"

#define SCHEDULES_PER_INCREMENT 2000
/* A host that lacks a schedule's zone leaves its slots to others, and looks again after this. */
#define UNREADABLE_US MINUTE

static struct schedule *read_slots(const struct schedule_row *row, struct error *err) {
  return row->every_us > 0 ? schedule_every(row->every_us)
                           : schedule_new(row->expression, row->zone, err);
}

static bool start_from_now(struct store *store, struct schedule_row *row, struct error *err) {
  struct schedule *slots = read_slots(row, err);
  if (slots == NULL) return false;
  row->cursor_us = MAX(row->cursor_us, store_now_us(store));
  row->due_us = schedule_next(slots, row->cursor_us);
  schedule_free(slots);
  return true;
}

bool stored_schedule_set(struct store *store, struct schedule_row *row, struct error *err) {
  if (!start_from_now(store, row, err)) return false;
  store_set_schedule(store, row);
  return true;
}

bool stored_schedule_remove(struct store *store, const char *name) {
  g_autoptr(GStringChunk) memory = g_string_chunk_new(256);
  g_autoptr(GArray) found = g_array_new(false, false, sizeof(struct schedule_row));
  store_get_schedule(store, name, found, memory);
  if (found->len > 0) store_remove_schedule(store, name);
  return found->len > 0;
}

bool stored_schedule_set_paused(struct store *store, const char *name, bool paused) {
  g_autoptr(GStringChunk) memory = g_string_chunk_new(256);
  g_autoptr(GArray) found = g_array_new(false, false, sizeof(struct schedule_row));
  store_get_schedule(store, name, found, memory);
  if (found->len == 0) return false;
  struct schedule_row *row = (struct schedule_row *)found->data;
  struct error unreadable;
  if (paused) {
    row->due_us = 0;
  } else if (row->due_us == 0 && !start_from_now(store, row, &unreadable)) {
    row->due_us = row->cursor_us = store_now_us(store);
  }
  store_move_schedules(store, found);
  store_notify(store);
  return true;
}

/* Appends an item for each of a schedule's slots that is to run, up to `most`. */
static void follow(struct store *store, struct schedule_row *row, int64_t most, GArray *items) {
  int64_t now_us = store_now_us(store);
  struct error unreadable;
  struct schedule *slots = read_slots(row, &unreadable);
  if (slots == NULL) {
    row->due_us = now_us + UNREADABLE_US;
    return;
  }
  enum catch_up catch_up = (enum catch_up)row->catch_up;
  row->due_us = schedule_next(slots, row->cursor_us);
  for (; row->due_us <= now_us && most > 0; most--) {
    int64_t slot_us = row->due_us;
    row->due_us = schedule_next(slots, slot_us);
    if (row->due_us <= now_us && catch_up != CATCH_UP_ALL) {
      slot_us = schedule_latest(slots, slot_us, now_us);
      row->due_us = schedule_next(slots, slot_us);
    }
    row->cursor_us = slot_us;
    if (catch_up == CATCH_UP_NONE && task_slot_is_missed(slot_us, now_us)) continue;
    struct item item = push_item_new(store, row->queue, row->payload);
    item.key = row->key;
    item.priority = row->priority;
    item.pushed_order = (unsigned char)row->pushed_order;
    item.slot_us = slot_us;
    g_array_append_val(items, item);
  }
  schedule_free(slots);
}

void stored_schedules_fire(struct store *store) {
  g_autoptr(GStringChunk) memory = g_string_chunk_new(16384);
  g_autoptr(GArray) due = g_array_new(false, false, sizeof(struct schedule_row));
  store_due_schedules(store, SCHEDULES_PER_INCREMENT, due, memory);
  g_autoptr(GArray) items = g_array_new(false, false, sizeof(struct item));
  for (guint i = 0; i < due->len; i++) {
    struct schedule_row *row = &g_array_index(due, struct schedule_row, i);
    /* Each kilobyte of payload counts as one more item, which bounds the size of an increment. */
    int64_t most = SCHEDULES_PER_INCREMENT / due->len / (int64_t)(row->payload.size / 1024 + 1);
    follow(store, row, MAX(most, 1), items);
  }
  push_items(store, (struct item *)items->data, items->len);
  store_move_schedules(store, due);
}
