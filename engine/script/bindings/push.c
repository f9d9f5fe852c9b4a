/* jobs.native.push: items into a queue. Lua has checked the name and the options. */
#include "script/runtime/pushes.h"

enum { QUEUE = 1, DATA, OPTIONS, OWNER };

/* Keeps both the transaction and the memory of a long push small. */
#define SHARE_BYTES (1 << 20)
#define SHARE_ITEMS 20000

static struct span read_model(lua_State *L, struct store *store) {
  struct span model = queue_model(store, "", lua_tostring(L, QUEUE));
  if (lua_isnoneornil(L, OPTIONS)) return model;
  model.priority = field_integer(L, OPTIONS, "priority");
  struct bytes key = field_bytes(L, OPTIONS, "key");
  if (key.data != NULL) g_strlcpy(model.key, key.data, sizeof model.key);
  struct bytes unique = field_bytes(L, OPTIONS, "unique");
  if (unique.data != NULL) queue_set_unique(&model, 'k', unique);
  if (bytes_equal(field_bytes(L, OPTIONS, "unique_until"), bytes_of("start"))) {
    model.flags |= FLAG_UNIQUE_UNTIL_START;
  }
  if (field_boolean(L, OPTIONS, "replace")) model.flags |= FLAG_REPLACEABLE;

  int64_t due_us = model.created_us + field_duration(L, OPTIONS, "delay", 0);
  if (lua_getfield(L, OPTIONS, "at") != LUA_TNIL) due_us = stack_check_time(L, -1);
  lua_pop(L, 1);
  if (due_us > model.created_us) {
    model.state = ITEM_DELAYED;
    model.due_us = due_us;
  }
  return model;
}

static int store_one(lua_State *L, struct store *store) {
  struct span model = read_model(L, store);
  int64_t id = pushes_store(host_of(L), store, &model, 0);
  if (id <= 0) lua_pushboolean(L, false);
  lua_pushinteger(L, llabs(id));
  return id > 0 ? 1 : 2;
}

static int store_many(lua_State *L, struct store *store) {
  const struct host *host = host_of(L);
  struct span model = read_model(L, store);
  lua_createtable(L, (int)pushes_count(host), 0);
  for (size_t i = 0; i < pushes_count(host); i++) {
    int64_t id = pushes_store(host, store, &model, i);
    if (id > 0) {
      lua_pushinteger(L, id);
    } else {
      lua_pushboolean(L, false);
    }
    lua_rawseti(L, -2, (lua_Integer)i + 1);
  }
  return 1;
}

static int store_hidden(lua_State *L, struct store *store) {
  const struct host *host = host_of(L);
  struct span model = read_model(L, store);
  queue_stage(store, &model, luaL_checkinteger(L, OWNER));
  for (size_t i = 0; i < pushes_count(host); i++) pushes_store(host, store, &model, i);
  return 0;
}

static bool wants_canonical(lua_State *L) {
  return field_boolean(L, OPTIONS, "unique") && field_bytes(L, OPTIONS, "unique").data == NULL;
}

static int push_with(lua_State *L, bool is_list, int (*call)(lua_State *, struct store *)) {
  host_executor(L);
  luaL_checkstring(L, QUEUE);
  if (is_list) luaL_checktype(L, DATA, LUA_TTABLE);
  pushes_begin(L);
  (is_list ? pushes_add_all : pushes_add)(L, DATA, wants_canonical(L));
  /* A duplicate of an item whose job has just ended is none. */
  enum access access = field_boolean(L, OPTIONS, "unique") ? ACCESS_WRITE : ACCESS_APPEND;
  return host_call(L, &(struct store_call){.call = call, access});
}

/* one(queue, data, options) -> id | false, existing id */
static int one(lua_State *L) {
  lua_settop(L, OPTIONS);
  return push_with(L, false, store_one);
}

/* many(queue, list, options) -> ids */
static int many(lua_State *L) {
  return push_with(L, true, store_many);
}

static int stage_share(lua_State *L) {
  return host_call(L, &(struct store_call){.call = store_hidden, ACCESS_DRAFT});
}

static int encode_item(lua_State *L) {
  pushes_add(L, 1, lua_toboolean(L, 2));
  return 0;
}

/* stage_all(queue, iterator, options, owner) -> how many items it gave. They are stored hidden, a
 * share at a time. The iterator gives a line's number and its value, and must not use the store. */
static int stage_all(lua_State *L) {
  const struct host *host = host_of(L);
  bool canonical = wants_canonical(L);
  lua_Integer count = 0;
  for (bool has_more = true; has_more;) {
    pushes_begin(L);
    while (has_more && host->buffer->len < SHARE_BYTES && pushes_count(host) < SHARE_ITEMS) {
      lua_settop(L, OWNER);
      lua_pushvalue(L, DATA);
      lua_call(L, 0, 2);
      has_more = !lua_isnil(L, -2);
      lua_pushcfunction(L, encode_item);
      lua_insert(L, -2);
      lua_pushboolean(L, canonical);
      if (has_more && lua_pcall(L, 2, 0, 0) != LUA_OK) {
        return luaL_error(L, "line %s: %s", lua_tostring(L, -2), lua_tostring(L, -1));
      }
    }
    count += (lua_Integer)pushes_count(host);
    lua_pushcfunction(L, stage_share);
    for (int i = QUEUE; i <= OWNER; i++) lua_pushvalue(L, i);
    lua_call(L, OWNER, 0);
  }
  lua_pushinteger(L, count);
  return 1;
}

/* publish(queue, owner) -> how many were not duplicates, whether to call it again */
static int publish(lua_State *L, struct store *store) {
  bool has_more;
  lua_pushinteger(L,
                  queue_publish(store, luaL_checkstring(L, 1), luaL_checkinteger(L, 2), &has_more));
  lua_pushboolean(L, has_more);
  return 2;
}

int module_push(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"one", one}, {"many", many}, {"stage_all", stage_all}, {NULL, NULL}};
  static const struct store_call store_calls[] = {{"publish", publish, ACCESS_WRITE}, {NULL}};
  luaL_newlib(L, functions);
  host_add_store_calls(L, store_calls);
  return 1;
}
