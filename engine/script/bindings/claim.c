/* jobs.native.claim: items claimed by hand. Each carries its claim's token in the field `claim`. */
#include "core/claim.h"

#include "core/ending.h"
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

/* claim(queue, count, lease, the consumer's options) -> items */
static int claim(lua_State *L, struct store *store) {
  int64_t expires_us = host_time_after(L, 3);
  struct policy policy = host_read_policy(L, 4);
  struct prefetch *prefetch = push_prefetch(L);
  int64_t token = claim_by_hand(store, luaL_checkstring(L, 1), luaL_checkinteger(L, 2), expires_us,
                                &policy, prefetch);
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
static void encode_data(lua_State *L, int index, GString *payload) {
  bool has_data = lua_getfield(L, index, "data") != LUA_TNIL;
  if (has_data) payload_encode(L, lua_gettop(L), payload);
  lua_pop(L, 1);
}

/* finish(queue, items, outcome, delay, the consumer's options) -> how many were still claimed */
static int finish(lua_State *L, struct store *store) {
  struct policy policy = host_read_policy(L, 5);
  struct ending ending = {.policy = &policy,
                          .outcome = luaL_checkoption(L, 3, NULL, outcome_names),
                          .delay_us = stack_duration(L, 4, 0)};
  size_t count = lua_rawlen(L, 2);
  struct returned_item *items = lua_newuserdatauv(L, count * sizeof *items, 0);
  GString *payloads = host_buffer(host_of(L));
  for (size_t i = 0; i < count; i++, lua_pop(L, 1)) {
    lua_rawgeti(L, 2, (lua_Integer)i + 1);
    size_t start = payloads->len;
    if (ending.outcome != OUTCOME_DONE) encode_data(L, -1, payloads);
    items[i] = (struct returned_item){
        field_integer(L, -1, "id"), field_integer(L, -1, "claim"), {NULL, payloads->len - start}};
  }
  /* The buffer may have moved as it grew, so only now can anything point into it. */
  for (size_t i = 0, start = 0; i < count; start += items[i++].payload.size) {
    items[i].payload = bytes_or_none(payloads->str + start, items[i].payload.size);
  }
  lua_pushinteger(L, item_end_leased(store, luaL_checkstring(L, 1), items, count, &ending));
  return 1;
}

/* The first two arguments are a queue and one of its claimed items. */
static struct lease read_lease(lua_State *L) {
  return (struct lease){luaL_checkstring(L, 1), field_integer(L, 2, "id"),
                        field_integer(L, 2, "claim")};
}

/* extend(queue, item, lease) -> when the claim now runs out, or nil if it has passed on */
static int extend(lua_State *L, struct store *store) {
  int64_t expires_us = host_time_after(L, 3);
  struct lease lease = read_lease(L);
  if (!lease_extend(store, &lease, expires_us)) return 0;
  stack_push_time(L, expires_us);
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
  GString *data = host_buffer(host_of(L));
  encode_data(L, 2, data);
  struct lease lease = read_lease(L);
  struct error err;
  struct store *store = access_begin(executor, ACCESS_READ, &err);
  bool holds =
      store != NULL && lease_fetch(store, &lease, bytes_or_none(data->str, data->len), prefetch);
  if (store == NULL || !access_end(executor, true, &err)) host_raise(L, &err);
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
