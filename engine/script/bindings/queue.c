/* jobs.native.queue: looking at a queue, and acting on all of it or on one item. */
#include "core/queue.h"

#include "script/runtime/host.h"
#include "script/runtime/items.h"
#include "store/notes.h"

#define MOST_ERRORS 100
#define ITEMS_A_PAGE 500

static const char *const state_options[] = {"ready", "delayed", "claimed", "dead",
                                            "done",  "any",     NULL};

/* The stored states, as bits, that the user's name for one stands for. */
static unsigned check_states(lua_State *L, int index) {
  enum { CLAIMS = 1U << ITEM_RUNNING | 1U << ITEM_LEASED };
  static const unsigned states[] = {
      1U << ITEM_READY, 1U << ITEM_DELAYED,
      CLAIMS,           1U << ITEM_DEAD,
      1U << ITEM_KEPT,  1U << ITEM_READY | 1U << ITEM_DELAYED | CLAIMS | 1U << ITEM_DEAD};
  return states[luaL_checkoption(L, index, "any", state_options)];
}

static void set_counts(lua_State *L, const struct queue_row *row) {
  struct queue_counts counts = queue_count(row);
  set_integer(L, "ready", counts.ready);
  set_integer(L, "delayed", counts.delayed);
  set_integer(L, "claimed", counts.claimed);
  set_integer(L, "dead", counts.dead);
}

/* counts(queue) -> { ready, delayed, claimed, dead } */
static int counts(lua_State *L, struct store *store) {
  struct queue_row row;
  store_get_queue(store, luaL_checkstring(L, 1), &row);
  lua_createtable(L, 0, 4);
  set_counts(L, &row);
  return 1;
}

/* describe(queue, per) -> its counts, with paused, slots, oldest, its first rest, and the starts
 * of the last `per` seconds */
static int describe(lua_State *L, struct store *store) {
  const char *queue = luaL_checkstring(L, 1);
  GArray *spans = items_push_spans(L);
  struct queue_row row;
  store_get_queue(store, queue, &row);
  lua_createtable(L, 0, 10);
  set_counts(L, &row);
  set_boolean(L, "paused", row.paused);
  set_integer(L, "slots", row.slots);
  if (lua_isnumber(L, 2)) {
    int64_t since_us = store_now_us(store) - stack_duration(L, 2, 0);
    set_integer(L, "starts", row.starts - store_sum_starts(store, queue, INT64_MIN, since_us - 1));
  }
  if (store_spans_of(store, queue, ITEM_READY, 0, 1, spans)) {
    set_time(L, "oldest", SPAN_AT(spans, 0)->created_us);
  }
  struct rest rest;
  if (store_first_rest(store, queue, "", &rest)) {
    lua_createtable(L, 0, 3);
    set_text(L, "key", rest.key);
    set_text(L, "reason", rest.reason);
    set_time(L, "ends", rest.ends_us);
    lua_setfield(L, -2, "rest");
  }
  return 1;
}

static void append_name(void *L, const char *name) {
  lua_pushstring(L, name);
  list_append(L);
}

/* names() -> every queue that was ever used */
static int names(lua_State *L, struct store *store) {
  list_push_new(L);
  store_each_queue(store, append_name, L);
  return 1;
}

static int by_id(const void *a, const void *b) {
  return ((const struct span *)a)->id < ((const struct span *)b)->id ? -1 : 1;
}

/* items(queue, state, after, limit, bytes) -> items, by id, each with its latest error; and
 * whether their payloads have reached that many bytes, which stops it short */
static int items(lua_State *L, struct store *store) {
  const char *queue = luaL_checkstring(L, 1);
  unsigned states = check_states(L, 2);
  int64_t left = luaL_checkinteger(L, 4);
  struct listing listing = {luaL_checkinteger(L, 3), .room = luaL_optinteger(L, 5, INT64_MAX)};
  listing.ids = items_push_ids(L);
  GArray *all = items_push_spans(L);
  GArray *some = items_push_spans(L);
  list_push_new(L);
  do {
    listing.count = MIN(left, ITEMS_A_PAGE);
    g_array_set_size(all, 0);
    for (enum item_state state = 0; state < ITEM_STATES; state++) {
      if (!(states & 1U << state)) continue;
      if (store_spans_of(store, queue, state, listing.after, listing.count, some)) {
        g_array_append_vals(all, some->data, some->len);
      } else {
        states &= ~(1U << state);
      }
    }
    g_array_sort(all, by_id);
    items_append(L, store, all, &listing);
    left -= listing.ids->len;
  } while (left > 0 && listing.ids->len == listing.count);
  lua_pushboolean(L, listing.room <= 0);
  return 2;
}

/* find(id) -> the item with its errors and result, or nil */
static int find(lua_State *L, struct store *store) {
  int64_t id = luaL_checkinteger(L, 1);
  struct span span;
  bool is_there = store_find_span(store, id, &span) && span.state != ITEM_HIDDEN &&
                  (span.state != ITEM_KEPT || span.due_us > store_now_us(store));
  if (!is_there) {
    luaL_pushfail(L);
    return 1;
  }
  items_push(L, store, &span, id, MOST_ERRORS);
  GString *result = host_buffer(host_of(L));
  if (store_get_note(store, id, NOTE_RESULT, result)) {
    items_set_payload(L, "result", (struct bytes){result->str, result->len});
  }
  return 1;
}

/* last_id() -> the id of the latest item of any queue */
static int last_id(lua_State *L, struct store *store) {
  lua_pushinteger(L, store_last_id(store));
  return 1;
}

/* has_work(queue, last_id) -> whether an item up to that one is ready, or its job is running */
static int has_work(lua_State *L, struct store *store) {
  const char *queue = luaL_checkstring(L, 1);
  int64_t last = luaL_checkinteger(L, 2);
  GArray *spans = items_push_spans(L);
  bool found = store_spans_ready(store, queue, (struct reach){0, last}, 1, 1, spans) &&
               SPAN_AT(spans, 0)->place <= last;
  if (!found) store_spans_of(store, queue, ITEM_RUNNING, 0, INT64_MAX, spans);
  for (guint i = 0; !found && i < spans->len; i++) found = SPAN_AT(spans, i)->place <= last;
  lua_pushboolean(L, found);
  return 1;
}

/* clear(queue, state, last_id) -> how many; repeat it until that is 0 */
static int clear(lua_State *L, struct store *store) {
  unsigned states = check_states(L, 2);
  int64_t count = 0;
  for (enum item_state state = 0; state < ITEM_STATES; state++) {
    if (!(states & 1U << state)) continue;
    count +=
        queue_clear(store, luaL_checkstring(L, 1), &(struct sweep){state, luaL_checkinteger(L, 3)});
  }
  lua_pushinteger(L, count);
  return 1;
}

/* (queue, after, last_id) -> how many items it changed, and the id to go on after; repeat it until
 * that stays the same */
static int sweep_on(lua_State *L, struct store *store, enum item_state state,
                    int64_t (*change)(struct store *, const char *, struct sweep *)) {
  struct sweep sweep = {state, luaL_checkinteger(L, 3), luaL_checkinteger(L, 2)};
  lua_pushinteger(L, change(store, luaL_checkstring(L, 1), &sweep));
  lua_pushinteger(L, sweep.after_id);
  return 2;
}

static int retry(lua_State *L, struct store *store) {
  return sweep_on(L, store, ITEM_DEAD, queue_retry);
}

static int wake(lua_State *L, struct store *store) {
  return sweep_on(L, store, ITEM_DELAYED, queue_wake);
}

/* pause(queue) */
static int pause_queue(lua_State *L, struct store *store) {
  queue_pause(store, luaL_checkstring(L, 1));
  return 0;
}

/* resume(queue) -> whether there may be items to wake */
static int resume_queue(lua_State *L, struct store *store) {
  lua_pushboolean(L, queue_resume(store, luaL_checkstring(L, 1)));
  return 1;
}

static int change_item(lua_State *L, struct store *store,
                       bool (*change)(struct store *, int64_t, struct error *)) {
  struct error err;
  return stack_push_outcome(L, change(store, luaL_checkinteger(L, 1), &err), &err);
}

/* cancel_item(id), retry_item(id) -> true | nil, message */
static int cancel_item(lua_State *L, struct store *store) {
  return change_item(L, store, item_cancel);
}

static int retry_item(lua_State *L, struct store *store) {
  return change_item(L, store, item_retry);
}

int module_queue(lua_State *L) {
  static const struct store_call store_calls[] = {
      {"counts", counts, ACCESS_READ},
      {"describe", describe, ACCESS_READ},
      {"names", names, ACCESS_PEEK},
      {"items", items, ACCESS_READ},
      {"find", find, ACCESS_READ},
      {"last_id", last_id, ACCESS_PEEK},
      {"has_work", has_work, ACCESS_READ},
      {"clear", clear, ACCESS_WRITE},
      {"retry", retry, ACCESS_WRITE},
      {"pause", pause_queue, ACCESS_APPEND},
      {"resume", resume_queue, ACCESS_APPEND},
      {"wake", wake, ACCESS_APPEND},
      {"cancel_item", cancel_item, ACCESS_WRITE},
      {"retry_item", retry_item, ACCESS_WRITE},
      {NULL},
  };
  lua_newtable(L);
  host_add_store_calls(L, store_calls);
  return 1;
}
