#include "script/codecs/headers.h"

#include <lauxlib.h>

void headers_add_to_table(lua_State *L, const struct header *header) {
  luaL_Buffer buffer;
  luaL_buffinit(L, &buffer);
  for (const char *at = header->name; *at != '\0'; at++) {
    luaL_addchar(&buffer, g_ascii_tolower(*at));
  }
  luaL_pushresult(&buffer);
  const char *name = lua_tostring(L, -1);

  lua_pushvalue(L, -1);
  if (lua_rawget(L, -3) == LUA_TNIL) {
    lua_pop(L, 1);
    lua_pushstring(L, header->value);
  } else {
    /* HTTP joins values with commas, but a cookie may itself hold a comma. */
    const char *separator = ", ";
    if (g_str_equal(name, "cookie")) separator = "; ";
    if (g_str_equal(name, "set-cookie")) separator = "\n";
    lua_pushfstring(L, "%s%s", separator, header->value);
    lua_concat(L, 2);
  }
  lua_rawset(L, -3);
}
