/* jobs.native.queue: looking at a queue, and acting on all of it or on one item. */
#include "core/queue.h"

#include "script/runtime/host.h"
#include "script/runtime/items.h"
#include "store/notes.h"

#define MOST_ERRORS 100
/* The first ready item may be a retry that has only just fallen due, so several are looked at. */
#define OLDEST_ITEMS 100

static const char *const state_options[] = {"ready", "delayed", "claimed", "dead",
                                            "done",  "any",     "every",   NULL};

/* The stored states, as bits, that the user's name for one stands for. */
static unsigned check_states(lua_State *L, int index) {
  enum { READY = STATE(READY) | STATE(BLOCKED), CLAIMED = STATE(RUNNING) | STATE(LEASED) };
  static const unsigned states[] = {READY,
                                    STATE(DELAYED) | STATE(PARKED),
                                    CLAIMED,
                                    STATE(DEAD),
                                    STATE(KEPT),
                                    LIVE_STATES | STATE(DEAD),
                                    STORED_STATES & ~STATE(HIDDEN)};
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

/* describe(queue, per) -> its counts, with paused, slots, retrying, throttled, oldest,
 * waiting_since, its first suspension, and the starts of the last `per` seconds */
static int describe(lua_State *L, struct store *store) {
  const char *queue = luaL_checkstring(L, 1);
  struct selection *oldest = items_push_selection(L);
  struct queue_row row;
  store_get_queue(store, queue, &row);
  lua_createtable(L, 0, 10);
  set_counts(L, &row);
  set_boolean(L, "paused", row.paused);
  set_integer(L, "slots", row.slots);
  set_integer(L, "retrying", row.retrying);
  set_integer(L, "throttled", row.throttled);
  if (lua_isnumber(L, 2)) {
    int64_t since_us = store_now_us(store) - stack_duration(L, 2, 0);
    set_integer(L, "starts", row.starts - store_sum_starts(store, queue, INT64_MIN, since_us - 1));
  }
  if (store_select_queue(store, queue, STATE(READY) | STATE(BLOCKED), 0, OLDEST_ITEMS, oldest)) {
    set_time(L, "oldest", SELECTED(oldest, 0)->created_us);
    int64_t since_us = INT64_MAX;
    for (guint i = 0; i < oldest->items->len; i++) {
      since_us = MIN(since_us, SELECTED(oldest, i)->changed_us);
    }
    set_time(L, "waiting_since", since_us);
  }
  struct suspension suspension;
  if (store_first_suspension(store, queue, &suspension)) {
    lua_createtable(L, 0, 3);
    set_text(L, "key", suspension.key);
    set_text(L, "reason", suspension.reason);
    set_time(L, "ends", suspension.ends_us);
    lua_setfield(L, -2, "suspension");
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

/* items(queue, state, after, limit, bytes) -> items, by id, each with its latest error; and
 * whether their payloads have reached that many bytes, which stops it short */
static int items(lua_State *L, struct store *store) {
  const char *queue = luaL_checkstring(L, 1);
  unsigned states = check_states(L, 2);
  int64_t after_id = luaL_checkinteger(L, 3);
  int64_t left = luaL_checkinteger(L, 4);
  int64_t room = luaL_optinteger(L, 5, INT64_MAX);
  struct selection *page = items_push_selection(L);
  list_push_new(L);
  for (bool has_more = true; has_more && left > 0 && room > 0; has_more = page->has_more) {
    if (!store_select_queue(store, queue, states, after_id, MIN(left, ITEMS_A_STEP), page)) break;
    guint count = items_append(L, store, page, &room);
    after_id = SELECTED(page, count - 1)->id;
    left -= count;
  }
  lua_pushboolean(L, room <= 0);
  return 2;
}

/* find(id) -> the item with its errors and result, or nil */
static int find(lua_State *L, struct store *store) {
  int64_t id = luaL_checkinteger(L, 1);
  struct selection *found = items_push_selection(L);
  struct item *item = item_find(store, id, found);
  if (item == NULL) {
    luaL_pushfail(L);
    return 1;
  }
  items_push(L, store, found, item, MOST_ERRORS);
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
  lua_pushboolean(L, queue_has_work(store, luaL_checkstring(L, 1), luaL_checkinteger(L, 2)));
  return 1;
}

/* Each sweep takes (queue, after, { last, created, changed, most }), and returns how many items it
 * changed and the id to go on after. Repeat it until that id stays the same. */
static int sweep_on(lua_State *L, struct store *store, unsigned states,
                    int64_t (*change)(struct store *, const char *, struct sweep *)) {
  struct sweep sweep = {states,
                        field_integer(L, 3, "last"),
                        luaL_checkinteger(L, 2),
                        field_integer(L, 3, "created"),
                        field_integer(L, 3, "changed"),
                        field_integer(L, 3, "most")};
  lua_pushinteger(L, change(store, luaL_checkstring(L, 1), &sweep));
  lua_pushinteger(L, sweep.after_id);
  return 2;
}

/* This one takes the state as well. */
static int clear(lua_State *L, struct store *store) {
  return sweep_on(L, store, check_states(L, 4), queue_clear);
}

static int retry(lua_State *L, struct store *store) {
  return sweep_on(L, store, STATE(DEAD), queue_retry);
}

static int resume_keys(lua_State *L, struct store *store) {
  return sweep_on(L, store, STATE(DELAYED), queue_resume_keys);
}

/* pause(queue) */
static int pause_queue(lua_State *L, struct store *store) {
  queue_pause(store, luaL_checkstring(L, 1));
  return 0;
}

/* resume(queue) -> whether resume_keys must follow */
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
      {"resume_keys", resume_keys, ACCESS_APPEND},
      {"cancel_item", cancel_item, ACCESS_WRITE},
      {"retry_item", retry_item, ACCESS_WRITE},
      {NULL},
  };
  lua_newtable(L);
  host_add_store_calls(L, store_calls);
  return 1;
}
