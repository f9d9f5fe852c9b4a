#include "script/runtime/items.h"

#include "script/codecs/payload.h"
#include "store/notes.h"

static const char *const state_names[ITEM_STATES] = {
    [ITEM_HIDDEN] = "hidden",   [ITEM_READY] = "ready",    [ITEM_DELAYED] = "delayed",
    [ITEM_RUNNING] = "claimed", [ITEM_LEASED] = "claimed", [ITEM_DEAD] = "dead",
    [ITEM_KEPT] = "done",       [ITEM_HELD] = "held",      [ITEM_DISMISSED] = "cancelled",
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

/* To the errors of the item on top. */
static void append_error(void *context, const struct item_error *error) {
  lua_State *L = context;
  lua_getfield(L, -1, "errors");
  lua_createtable(L, 0, 4);
  set_integer(L, "attempt", error->attempt);
  set_time(L, "time", error->time_us);
  set_bytes(L, "message", error->message);
  set_bytes(L, "traceback", error->traceback);
  list_append(L);
  lua_pop(L, 1);
}

static void set_progress(lua_State *L, struct store *store, const struct span *span, int64_t id) {
  struct progress progress = {id, span->created_us};
  if (!store_read_progress(store, &progress)) return;
  lua_createtable(L, 0, 2);
  set_number(L, "fraction", progress.fraction);
  set_text(L, "message", progress.message);
  lua_setfield(L, -2, "progress");
}

/* Pushes what the span itself says of the item. All else takes a statement to read. */
static void push_bare(lua_State *L, const struct span *span, int64_t id) {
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
  list_push_new(L);
  lua_setfield(L, -2, "errors");
}

void items_push_summary(lua_State *L, struct store *store, const struct span *span, int64_t id) {
  push_bare(L, span, id);
  set_progress(L, store, span, id);
}

void items_push(lua_State *L, struct store *store, const struct span *span, int64_t id,
                int64_t most_errors) {
  items_push_summary(L, store, span, id);
  items_set_payload(L, "data", store_payload(store, span, id));
  store_each_error(store, id, most_errors, append_error, L);
}

/* The items at the end of the list on top, whose errors are still to be read. */
struct page {
  lua_State *L;
  const GArray *ids;
  lua_Integer first; /* position in the list */
  guint next;        /* among the ids */
};

static void append_last_error(void *context, int64_t id, const struct item_error *error) {
  struct page *page = context;
  while (g_array_index(page->ids, int64_t, page->next) < id) page->next++;
  lua_rawgeti(page->L, -1, page->first + page->next);
  append_error(page->L, error);
  lua_pop(page->L, 1);
}

void items_append(lua_State *L, struct store *store, const GArray *spans, struct listing *listing) {
  GArray *ids = g_array_set_size(listing->ids, 0);
  struct page page = {L, ids, (lua_Integer)lua_rawlen(L, -1) + 1};
  for (guint i = 0; i < spans->len; i++) {
    const struct span *span = SPAN_AT(spans, i);
    for (int64_t id = MAX(span->id, listing->after + 1);
         id <= span_last_id(span) && ids->len < listing->count && listing->room > 0; id++) {
      push_bare(L, span, id);
      struct bytes payload = store_payload(store, span, id);
      items_set_payload(L, "data", payload);
      listing->room -= (int64_t)payload.size;
      if (span->state == ITEM_RUNNING || span->state == ITEM_LEASED)
        set_progress(L, store, span, id);
      list_append(L);
      id_list_add(ids, listing->after = id);
    }
  }
  if (ids->len > 0) store_each_last_error(store, ids, append_last_error, &page);
}

static int free_array(lua_State *L) {
  g_clear_pointer((GArray **)lua_touserdata(L, 1), g_array_unref);
  return 0;
}

static GArray *push_array(lua_State *L, GArray *(*make)(void)) {
  GArray **array = stack_push_closable(L, "jobs.Array", sizeof(GArray *), free_array);
  return *array = make();
}

GArray *items_push_spans(lua_State *L) {
  return push_array(L, spans_new);
}

GArray *items_push_ids(lua_State *L) {
  return push_array(L, id_list_new);
}
