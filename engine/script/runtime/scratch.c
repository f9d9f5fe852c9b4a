#include "script/runtime/scratch.h"

#include <stdbool.h>

enum { KEPT_BYTES = 256 * 1024 };

static int release(lua_State *L, int index) {
  GString **buffer = lua_touserdata(L, index);
  if (*buffer != NULL) g_string_free(*buffer, true);
  *buffer = NULL;
  return 0;
}

static int collect(lua_State *L) {
  return release(L, 1);
}

void scratch_push_new(lua_State *L) {
  GString **buffer = lua_newuserdatauv(L, sizeof(GString *), 0);
  *buffer = NULL;
  lua_createtable(L, 0, 1);
  lua_pushcfunction(L, collect);
  lua_setfield(L, -2, "__gc");
  lua_setmetatable(L, -2);
}

GString *scratch_begin(lua_State *L, int index) {
  GString **buffer = lua_touserdata(L, index);
  if (*buffer == NULL) *buffer = g_string_new(NULL);
  return g_string_truncate(*buffer, 0);
}

void scratch_push_string(lua_State *L, int index) {
  const GString *buffer = *(GString **)lua_touserdata(L, index);
  bool is_large = buffer->allocated_len > KEPT_BYTES;
  lua_pushlstring(L, buffer->str, buffer->len); /* copies before it lets a finalizer run */
  if (is_large) release(L, index);
}
