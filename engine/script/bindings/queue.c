/* jobs.native.queue: reading a queue, and acting on all of it or on one item. */
#include "core/view/items.h"
#include "core/view/queues.h"
#include "script/runtime/host.h"
#include "script/runtime/items.h"

#define MOST_ERRORS 100

static const char *const state_options[] = {"ready", "delayed", "claimed", "dead",
                                            "done",  "any",     "every",   NULL};

/* The stored states, as bits, that the user's name for one stands for. */
static unsigned check_states(lua_State *L, int index) {
  enum { READY = STATE(READY) | STATE(ASIDE), CLAIMED = STATE(RUNNING) | STATE(LEASED) };
  static const unsigned states[] = {READY,
                                    STATE(DELAYED) | STATE(PARKED),
                                    CLAIMED,
                                    STATE(DEAD),
                                    STATE(KEPT),
                                    LIVE_STATES | STATE(DEAD),
                                    STORED_STATES & ~STATE(HIDDEN)};
  return states[luaL_checkoption(L, index, "any", state_options)];
}

static void set_counts(lua_State *L, struct queue_counts counts) {
  set_integer(L, "ready", counts.ready);
  set_integer(L, "delayed", counts.delayed);
  set_integer(L, "claimed", counts.claimed);
  set_integer(L, "dead", counts.dead);
}

/* counts(queue) -> { ready, delayed, claimed, dead } */
static int counts(lua_State *L, struct store *store) {
  struct queue_counts found = view_counts(store, luaL_checkstring(L, 1));
  lua_createtable(L, 0, 4);
  set_counts(L, found);
  return 1;
}

/* describe(queue, its worker's limits or nil) -> its counts, with paused, block, slots, retrying,
 * throttled, oldest, waiting_since, has_put_off_key and its first suspension */
static int describe(lua_State *L, struct store *store) {
  static const char *const blocks[] = {[BLOCKED_BY_NOTHING] = "",
                                       [BLOCKED_BY_PAUSE] = "pause",
                                       [BLOCKED_BY_SUSPENSION] = "suspension",
                                       [BLOCKED_BY_CONCURRENCY] = "concurrency",
                                       [BLOCKED_BY_RATE] = "rate"};
  struct flow_limits limits = host_read_limits(L, 2);
  struct queue_summary summary;
  view_queue(store, luaL_checkstring(L, 1), lua_istable(L, 2) ? &limits : NULL, &summary);
  lua_createtable(L, 0, 12);
  set_counts(L, queue_count(&summary.row));
  set_boolean(L, "paused", summary.row.paused);
  set_text(L, "block", blocks[summary.block]);
  set_integer(L, "slots", summary.row.slots);
  set_integer(L, "retrying", summary.row.retrying);
  set_integer(L, "throttled", summary.row.throttled);
  set_time(L, "oldest", summary.oldest_created_us);
  set_time(L, "waiting_since", summary.waiting_since_us);
  set_boolean(L, "has_put_off_key", summary.has_put_off_key);
  if (summary.has_suspension) {
    lua_createtable(L, 0, 3);
    set_text(L, "key", summary.suspension.key);
    set_text(L, "reason", summary.suspension.reason);
    set_time(L, "ends", summary.suspension.ends_us);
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
  view_queue_names(store, append_name, L);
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
    if (!view_items(store, queue, states, after_id, left, page)) break;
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
  if (view_result(store, item, result)) {
    items_set_payload(L, "result", bytes_in_string(result));
  }
  return 1;
}

/* last_id() -> the id of the latest item of any queue */
static int last_id(lua_State *L, struct store *store) {
  lua_pushinteger(L, view_last_id(store));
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
