#include "script/items.h"

#include "script/payload.h"
#include "store/notes.h"

static const char *const state_names[ITEM_STATES] = {
    [ITEM_HIDDEN] = "hidden",  [ITEM_READY] = "ready",     [ITEM_DELAYED] = "delayed",
    [ITEM_LEASED] = "claimed", [ITEM_CLAIMED] = "claimed", [ITEM_DEAD] = "dead",
    [ITEM_KEPT] = "done",      [ITEM_HELD] = "held",       [ITEM_DISMISSED] = "cancelled",
    [ITEM_OFFERED] = "ready",
};

static int decode(lua_State *L) {
  payload_decode(L, *(const struct bytes *)lua_touserdata(L, 1));
  return 1;
}

/* One payload that cannot be read must not hide the other items of a list. */
void items_set_payload(lua_State *L, const char *name, struct bytes payload) {
  lua_pushcfunction(L, decode);
  lua_pushlightuserdata(L, &payload);
  bool is_read = lua_pcall(L, 1, 1, 0) == LUA_OK;
  lua_setfield(L, -2, is_read ? name : "unreadable");
}

static void append_error(void *context, const struct item_error *error) {
  lua_State *L = context;
  lua_createtable(L, 0, 4);
  set_integer(L, "attempt", error->attempt);
  set_time(L, "time", error->time_us);
  set_bytes(L, "message", error->message);
  set_bytes(L, "traceback", error->traceback);
  list_append(L);
}

static void set_progress(lua_State *L, struct store *store, const struct span *span, int64_t id) {
  struct progress progress = {id, span->created_us};
  if (!store_read_progress(store, &progress)) return;
  lua_createtable(L, 0, 2);
  set_number(L, "fraction", progress.fraction);
  set_text(L, "message", progress.message);
  lua_setfield(L, -2, "progress");
}

void items_push(lua_State *L, struct store *store, const struct span *span, int64_t id,
                int64_t most_errors) {
  lua_createtable(L, 0, 12);
  set_integer(L, "id", id);
  set_text(L, "queue", span->queue);
  set_text(L, "state", state_names[span->state]);
  set_integer(L, "priority", span->priority);
  set_text(L, "key", span->key);
  set_time(L, "created", span->created_us);
  set_time(L, "since", span->changed_us);
  set_time(L, span->state == ITEM_DELAYED ? "due" : "expire", span->due_us);
  set_integer(L, "attempts", span->attempts);
  set_integer(L, "attempt", MAX(span->attempts + (span->state != ITEM_DEAD), 1));
  if (span->crashes > 0) set_integer(L, "crashes", span->crashes);
  if (span->batch != 0) set_integer(L, "batch", span->batch);
  items_set_payload(L, "data", store_payload(store, span, id));
  list_push_new(L);
  store_each_error(store, id, most_errors, append_error, L);
  lua_setfield(L, -2, "errors");
  set_progress(L, store, span, id);
}

static int free_spans(lua_State *L) {
  g_clear_pointer((GArray **)lua_touserdata(L, 1), g_array_unref);
  return 0;
}

GArray *items_push_spans(lua_State *L) {
  GArray **spans = stack_push_closable(L, "jobs.Spans", sizeof(GArray *), free_spans);
  return *spans = spans_new();
}
