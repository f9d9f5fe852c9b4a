/* jobs.native.claim: items claimed by hand. Each carries its claim's token in the field `claim`. */
#include "core/claim.h"

#include "script/codecs/payload.h"
#include "script/runtime/ad_hoc.h"
#include "script/runtime/items.h"

static int destroy_prefetch(lua_State *L) {
  prefetch_destroy(lua_touserdata(L, 1));
  return 0;
}

static struct prefetch *push_prefetch(lua_State *L) {
  struct prefetch *prefetch =
      stack_push_closable(L, "jobs.Prefetch", sizeof *prefetch, destroy_prefetch);
  prefetch_init(prefetch);
  return prefetch;
}

/* claim(queue, count, lease) -> items */
static int claim(lua_State *L, struct store *store) {
  int64_t expires_us = store_now_us(store) + stack_duration(L, 3, 0);
  struct prefetch *prefetch = push_prefetch(L);
  int64_t token =
      claim_by_hand(store, luaL_checkstring(L, 1), luaL_checkinteger(L, 2), expires_us, prefetch);
  list_push_new(L);
  for (guint i = 0; i < prefetch->items->len; i++) {
    const struct claimed_item *item = PREFETCHED(prefetch, i);
    lua_createtable(L, 0, 6);
    set_integer(L, "id", item->id);
    set_integer(L, "claim", token);
    set_integer(L, "attempt", item->attempts + 1);
    set_time(L, "created", item->created_us);
    set_time(L, "expire", expires_us);
    items_set_payload(L, "data", prefetch_payload(prefetch, item));
    list_append(L);
  }
  return 1;
}

/* Encodes the item's `data`, which its holder may have changed. One without keeps its payload. */
static bool encode_data(lua_State *L, int index, GString *payload) {
  bool has_data = lua_getfield(L, index, "data") != LUA_TNIL;
  if (has_data) payload_encode(L, lua_gettop(L), payload);
  lua_pop(L, 1);
  return has_data;
}

/* Stores the `data` of the item on top. */
static void save_data(lua_State *L, struct store *store, struct span *span, int64_t id,
                      int64_t token) {
  GString *payload = host_buffer(host_of(L));
  if (!encode_data(L, -1, payload)) return;
  claim_set_payload(store, span, id, token, (struct bytes){payload->str, payload->len});
}

/* finish(items, outcome, delay, keep) -> how many of them were still claimed */
static int finish(lua_State *L, struct store *store) {
  struct policy policy = {.keep_us = stack_duration(L, 4, 0)};
  struct ending ending = {.keeps_claim = true,
                          .policy = &policy,
                          .outcome = luaL_checkoption(L, 2, NULL, outcome_names),
                          .delay_us = stack_duration(L, 3, 0)};
  struct span span = {0};
  int64_t count = 0;
  for (lua_Integer i = 1; lua_rawgeti(L, 1, i) == LUA_TTABLE; i++, lua_pop(L, 1)) {
    int64_t id = field_integer(L, -1, "id");
    int64_t token = field_integer(L, -1, "claim");
    if (id != ending.ids.id + ending.ids.count || token != ending.owner) {
      if (ending.ids.count > 0) count += item_end(store, &ending);
      ending.ids = (struct range){id, 0};
      ending.owner = token;
      span.count = 0;
    }
    if (ending.outcome != OUTCOME_DONE) save_data(L, store, &span, id, token);
    ending.ids.count++;
  }
  lua_pushinteger(L, count + (ending.ids.count > 0 ? item_end(store, &ending) : 0));
  return 1;
}

/* extend(item, lease) -> whether it was still claimed */
static int extend(lua_State *L, struct store *store) {
  int64_t expires_us = store_now_us(store) + stack_duration(L, 2, 0);
  lua_settop(L, 1);
  bool holds =
      claim_extend(store, field_integer(L, 1, "id"), field_integer(L, 1, "claim"), expires_us);
  if (holds) set_time(L, "expire", expires_us);
  lua_pushboolean(L, holds);
  return 1;
}

static int return_outcome(lua_State *L, int status, lua_KContext unused) {
  const struct ad_hoc_ending *ending = lua_touserdata(L, -1);
  if (ending->outcome == OUTCOME_RELEASED) {
    lua_pushboolean(L, false);
  } else {
    lua_pushstring(L, outcome_names[ending->outcome]);
  }
  return 1;
}

/* Fills the prefetch with the item, as it is stored but with the holder's `data`. */
static bool load_item(lua_State *L, struct executor *executor, struct prefetch *prefetch) {
  bool has_data = encode_data(L, 2, prefetch->payloads);
  int64_t id = field_integer(L, 2, "id");
  int64_t token = field_integer(L, 2, "claim");
  struct error err;
  struct span span;
  struct store *store = access_begin(executor, ACCESS_READ, &err);
  bool holds = store != NULL && store_find_span(store, id, &span) && item_is_held_by(&span, token);
  if (holds && !has_data) {
    struct bytes stored = store_payload(store, &span, id);
    g_string_append_len(prefetch->payloads, stored.data, (gssize)stored.size);
  }
  if (store == NULL || !access_end(executor, true, &err)) host_raise(L, &err);
  if (holds) prefetch_add(prefetch, &span, id, prefetch->payloads->len);
  return holds;
}

/* process(queue, item) -> its outcome, or false if the claim has passed to someone else */
static int process(lua_State *L) {
  struct executor *executor = host_executor(L);
  struct consumer *consumer = host_check_consumer(L, executor, 1);
  if (executor_job(executor) != NULL && !wait_can_yield(L)) {
    stack_refuse(L, "queue:process cannot run in a transaction, or a callback of sort or gsub");
  }
  struct error err;
  if (!executor_prepare_wait(executor, &err)) host_raise(L, &err);
  struct prefetch *prefetch = push_prefetch(L);
  if (!load_item(L, executor, prefetch)) {
    lua_pushboolean(L, false);
    return 1;
  }
  struct ad_hoc_job ad_hoc = {consumer, prefetch, field_integer(L, 2, "claim"), LUA_NOREF};
  return ad_hoc_await(L, ad_hoc, return_outcome);
}

int module_claim(lua_State *L) {
  static const struct store_call store_calls[] = {{"claim", claim, ACCESS_WRITE},
                                                  {"finish", finish, ACCESS_WRITE},
                                                  {"extend", extend, ACCESS_WRITE},
                                                  {NULL}};
  lua_newtable(L);
  host_add_store_calls(L, store_calls);
  lua_pushcfunction(L, process);
  lua_setfield(L, -2, "process");
  return 1;
}
