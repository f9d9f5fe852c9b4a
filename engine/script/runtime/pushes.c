#include "script/runtime/pushes.h"

#include "core/unique.h"
#include "script/codecs/payload.h"

/* The offsets are a 0, and then for each value where its payload and its canonical form end. */
static void encode_one(lua_State *L, struct host *host, int index, bool canonical) {
  size_t ends[2];
  payload_encode(L, index, host->buffer);
  ends[0] = host->buffer->len;
  if (canonical) payload_encode_canonical(L, index, host->buffer);
  ends[1] = host->buffer->len;
  g_array_append_vals(host->offsets, ends, 2);
}

bool pushes_want_canonical(lua_State *L, int options) {
  if (!lua_istable(L, options)) return false;
  bool wants = lua_getfield(L, options, "unique") == LUA_TBOOLEAN && lua_toboolean(L, -1);
  lua_pop(L, 1);
  return wants;
}

/* (list, options, has_each) */
static int encode_list(lua_State *L) {
  struct host *host = host_of(L);
  bool has_each = lua_toboolean(L, 3);
  bool canonical = !has_each && pushes_want_canonical(L, 2);
  lua_Integer count = (lua_Integer)lua_rawlen(L, 1);
  for (lua_Integer i = 1; i <= count; i++) {
    lua_rawgeti(L, 1, i);
    if (has_each) {
      lua_rawgeti(L, 2, i);
      canonical = pushes_want_canonical(L, 5);
    }
    encode_one(L, host, 4, canonical);
    lua_settop(L, 3);
  }
  return 0;
}

void pushes_begin(lua_State *L) {
  struct host *host = host_of(L);
  host_buffer(host);
  g_array_index(g_array_set_size(host->offsets, 1), size_t, 0) = 0;
}

void pushes_add(lua_State *L, int index, bool canonical) {
  encode_one(L, host_of(L), index, canonical);
}

void pushes_add_all(lua_State *L, int index, int options, bool has_each) {
  luaL_checktype(L, index, LUA_TTABLE);
  lua_pushcfunction(L, encode_list);
  lua_pushvalue(L, index);
  lua_pushvalue(L, options);
  lua_pushboolean(L, has_each);
  if (lua_pcall(L, 3, 0, 0) == LUA_OK) return;
  lua_pushfstring(L, " (element %I of the list)", (lua_Integer)pushes_count(host_of(L)) + 1);
  lua_concat(L, 2);
  lua_error(L);
}

size_t pushes_count(const struct host *host) {
  return host->offsets->len / 2;
}

static struct bytes part_at(const struct host *host, size_t number) {
  const size_t *offsets = &g_array_index(host->offsets, size_t, number);
  return bytes_or_none(host->buffer->str + offsets[0], offsets[1] - offsets[0]);
}

struct bytes pushes_payload(const struct host *host, size_t position) {
  return part_at(host, 2 * position);
}

struct bytes pushes_canonical(const struct host *host, size_t position) {
  return part_at(host, 2 * position + 1);
}

void pushes_read_options(lua_State *L, int index, struct item *item, char unique[UNIQUE_SIZE]) {
  if (!lua_istable(L, index)) return;
  for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1)) {
    const char *name = lua_tostring(L, -2);
    if (strcmp(name, "key") == 0) {
      item->key = stack_check_bytes(L, -1);
    } else if (strcmp(name, "priority") == 0) {
      item->priority = lua_tointeger(L, -1);
    } else if (strcmp(name, "unique") == 0 && lua_type(L, -1) == LUA_TSTRING) {
      item->unique = unique_encode(UNIQUE_BY_KEY, stack_check_bytes(L, -1), unique);
    } else if (strcmp(name, "delay") == 0) {
      item->due_us = item->created_us + stack_duration(L, -1, 0);
    } else if (strcmp(name, "at") == 0) {
      item->due_us = stack_check_time(L, -1);
    } else if (strcmp(name, "replace") == 0 && lua_toboolean(L, -1)) {
      item->flags |= FLAG_REPLACEABLE;
    } else if (strcmp(name, "unique_until") == 0 && strcmp(lua_tostring(L, -1), "start") == 0) {
      item->flags |= FLAG_UNIQUE_UNTIL_START;
    }
  }
}

unsigned char pushes_read_order(lua_State *L, int index) {
  return lua_isinteger(L, index) ? ORDER_DECLARED | lua_tointeger(L, index) : 0;
}
