#include "script/runtime/pushes.h"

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

static int encode_list(lua_State *L) {
  struct host *host = host_of(L);
  bool canonical = lua_toboolean(L, 2);
  lua_Integer count = (lua_Integer)lua_rawlen(L, 1);
  for (lua_Integer i = 1; i <= count; i++) {
    lua_rawgeti(L, 1, i);
    encode_one(L, host, 3, canonical);
    lua_pop(L, 1);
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

void pushes_add_all(lua_State *L, int index, bool canonical) {
  lua_pushcfunction(L, encode_list);
  lua_pushvalue(L, index);
  lua_pushboolean(L, canonical);
  if (lua_pcall(L, 2, 0, 0) == LUA_OK) return;
  lua_pushfstring(L, " (element %I of the list)", (lua_Integer)pushes_count(host_of(L)) + 1);
  lua_concat(L, 2);
  lua_error(L);
}

size_t pushes_count(const struct host *host) {
  return host->offsets->len / 2;
}

int64_t pushes_store(const struct host *host, struct store *store, struct span *model,
                     size_t position) {
  const size_t *offsets = &g_array_index(host->offsets, size_t, 2 * position);
  const char *buffer = host->buffer->str;
  if (position == 0) store_expect_items(store, (int64_t)pushes_count(host));
  if (offsets[2] > offsets[1]) {
    queue_set_unique(model, 'p', (struct bytes){buffer + offsets[1], offsets[2] - offsets[1]});
  }
  return queue_push(store, model, (struct bytes){buffer + offsets[0], offsets[1] - offsets[0]});
}
