/* formats.h: what the modules for dates, schedules and file formats share. */
#pragma once

#include <lauxlib.h>
#include <math.h>

#include "base/bytes.h"
#include "base/date.h"

/* Returns nil and the message to Lua. */
static inline int formats_fail(lua_State *L, const struct error *err) {
  luaL_pushfail(L);
  lua_pushstring(L, err->message);
  return 2;
}

static inline struct bytes formats_check_bytes(lua_State *L, int index) {
  struct bytes bytes;
  bytes.data = luaL_checklstring(L, index, &bytes.size);
  return bytes;
}

/* Unix seconds as microseconds. The fraction is scaled apart, where a double is exact enough. */
static inline int64_t formats_check_time(lua_State *L, int index) {
  double seconds = luaL_checknumber(L, index), whole = floor(seconds);
  const int64_t first = DATE_FIRST / SECOND, last = DATE_LAST / SECOND;
  luaL_argcheck(L, whole >= (double)first && whole <= (double)last, index,
                "expected Unix seconds within the years 1 to 9999");
  return (int64_t)whole * SECOND + llround((seconds - whole) * SECOND);
}

/* An integer, unless the time has a fraction of a second. */
static inline void formats_push_time(lua_State *L, int64_t time_us) {
  if (time_us % SECOND == 0) {
    lua_pushinteger(L, time_us / SECOND);
  } else {
    lua_pushnumber(L, (double)time_us / SECOND);
  }
}
