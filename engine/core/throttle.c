#include "core/throttle.h"

#include "base/clock.h"
#include "core/item.h"
#include "core/line.h"
#include "core/message.h"
#include "core/parking.h"
#include "store/limits.h"

#define LEAD_US (5 * SECOND)
/* Past so many dates, the permits of one such part of the window share the latest of their dates.
 * That bounds a limit's row, and costs at most that part of its rate. */
#define EXACT_DATES 64
#define PARTS_OF_WINDOW 512

struct permits {
  int64_t time_us;
  int64_t count;
};

/* The permits that still count against a limit, in the order of their dates. */
struct window {
  struct limit_row *limit;
  int64_t now_us;
  GArray *dates;
  int64_t used;
};
#define DATE(window, index) (&g_array_index((window)->dates, struct permits, index))

static struct window window_read(struct limit_row *limit, int64_t now_us) {
  struct window window = {limit, now_us, g_array_new(false, false, sizeof(struct permits))};
  struct bytes rest = limit->permits;
  for (int64_t time_us = 0; rest.size > 0;) {
    time_us += message_take_number(&rest);
    /* A later date is from before the clock was set back, and would block the limit. */
    struct permits permits = {MIN(time_us, now_us + LEAD_US + MINUTE), message_take_number(&rest)};
    if (permits.time_us + limit->per_us <= now_us) continue;
    g_array_append_val(window.dates, permits);
    window.used += permits.count;
  }
  return window;
}

static void window_add(struct window *window, int64_t time_us, int64_t count) {
  guint at = window->dates->len;
  while (at > 0 && DATE(window, at - 1)->time_us > time_us) at--;
  bool is_exact = window->dates->len < EXACT_DATES || time_us > window->now_us;
  int64_t grain_us = is_exact ? 1 : window->limit->per_us / PARTS_OF_WINDOW + 1;
  struct permits permits = {time_us, count};
  if (at > 0 && DATE(window, at - 1)->time_us / grain_us == time_us / grain_us) {
    permits.count += DATE(window, at - 1)->count;
    *DATE(window, at - 1) = permits;
  } else {
    g_array_insert_val(window->dates, at, permits);
  }
  window->used += count;
}

static bool window_remove(struct window *window, int64_t time_us) {
  for (guint i = window->dates->len; i-- > 0;) {
    if (DATE(window, i)->time_us != time_us) continue;
    if (--DATE(window, i)->count == 0) g_array_remove_index(window->dates, i);
    window->used--;
    return true;
  }
  return false;
}

/* Puts the permits back into the limit's row, sets its time, and frees the window. The time is when
 * its line can move, or without a line when no permit counts any more. */
static void window_write(struct window *window, GStringChunk *memory) {
  struct limit_row *limit = window->limit;
  limit->due_us = limit->has_line ? window->now_us : 0;
  g_autoptr(GString) text = g_string_new(NULL);
  int64_t staying = window->used;
  for (guint i = 0; i < window->dates->len; i++) {
    const struct permits *permits = DATE(window, i);
    message_add_number(text,
                       (uint64_t)(permits->time_us - (i > 0 ? DATE(window, i - 1)->time_us : 0)));
    message_add_number(text, (uint64_t)permits->count);
    if (!limit->has_line || staying >= limit->most) {
      limit->due_us = permits->time_us + limit->per_us;
    }
    staying -= permits->count;
  }
  limit->permits = bytes_keep(memory, bytes_in_string(text));
  g_array_unref(window->dates);
}

bool throttle_take(struct store *store, struct bytes name, struct rate rate, int64_t granted_us) {
  g_autoptr(GStringChunk) memory = g_string_chunk_new(1024);
  struct limit_row limit = {name};
  store_get_limit(store, &limit, memory);
  int64_t stored_due_us = limit.due_us;
  limit.most = rate.limit;
  limit.per_us = rate.per_us;
  struct window window = window_read(&limit, store_now_us(store));
  /* An item whose permit has lapsed was ahead of all that are in line now. */
  bool is_next = granted_us != 0 || !limit.has_line;
  bool goes = window_remove(&window, granted_us) || (is_next && window.used < limit.most);
  if (goes) window_add(&window, window.now_us, 1);
  limit.has_line |= !goes;
  window_write(&window, memory);
  store_set_limits(store, &limit, 1);
  if (limit.has_line && limit.due_us < stored_due_us) store_notify(store);
  return goes;
}

void throttle_serve(struct store *store) {
  int64_t now_us = store_now_us(store);
  g_autoptr(GStringChunk) memory = g_string_chunk_new(4096);
  g_autoptr(GArray) due = g_array_new(false, false, sizeof(struct limit_row));
  store_due_limits(store, due, memory);
  if (due->len == 0) return;
  struct limit_row *limits = (struct limit_row *)due->data;
  g_autofree struct window *windows = g_new(struct window, due->len);
  g_autoptr(Lines) lines = lines_new();
  for (guint i = 0; i < due->len; i++) {
    windows[i] = window_read(&limits[i], now_us);
    int64_t room = limits[i].most - windows[i].used;
    lines_want(lines, limits[i].name, CLAMP(room, 0, ITEMS_PER_INCREMENT / 2 / due->len));
  }

  struct selection *waiting = lines_read(lines, store);
  for (guint i = 0; i < due->len; i++) {
    struct limit_row *limit = &limits[i];
    struct item *item;
    while ((item = lines_first(lines, limit->name)) != NULL && windows[i].used < limit->most) {
      struct parking answer = parking_of(item);
      answer.due_us = now_us + LEAD_US;
      answer.count = answer.ticket;
      parking_wake(waiting, item, &answer, limit->name, (struct bytes){0});
      window_add(&windows[i], answer.due_us, 1);
    }
    limit->has_line = item != NULL || lines_have_unread(lines, limit->name);
    window_write(&windows[i], memory);
  }
  store_set_limits(store, limits, due->len);
  items_save(store, waiting);
}
