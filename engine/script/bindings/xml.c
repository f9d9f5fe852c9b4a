/* jobs.native.xml: builds the tree of jobs.xml. */
#include "library/xml.h"

#include "script/runtime/stack.h"

/* build(tokens, metatable) -> root. The elements that are open wait on the Lua stack. */
static int build(lua_State *L) {
  const GString *tokens = lua_touserdata(L, 1);
  luaL_checkstack(L, XML_MOST_DEPTH + LUA_MINSTACK, NULL);
  lua_newtable(L); /* a parent for the root */
  for (const char *at = tokens->str; *at != '\0'; at += strlen(at) + 1) {
    const char *text = at + 1;
    switch ((enum xml_token)at[0]) {
      case XML_OPEN:
        lua_createtable(L, 1, 2);
        lua_pushstring(L, text);
        lua_setfield(L, -2, "name");
        lua_newtable(L);
        lua_setfield(L, -2, "attributes");
        lua_pushvalue(L, 2);
        lua_setmetatable(L, -2);
        break;
      case XML_ATTRIBUTE:
        lua_getfield(L, -1, "attributes");
        lua_pushstring(L, text);
        break;
      case XML_VALUE:
        lua_pushstring(L, text);
        lua_rawset(L, -3);
        lua_pop(L, 1);
        break;
      case XML_TEXT:
        lua_pushstring(L, text);
        /* fall through */
      case XML_CLOSE:
        lua_rawseti(L, -2, (lua_Integer)lua_rawlen(L, -2) + 1);
        break;
    }
  }
  lua_rawgeti(L, -1, 1);
  return 1;
}

/* parse(text, metatable) -> root | nil, message */
static int parse(lua_State *L) {
  struct bytes text = stack_check_bytes(L, 1);
  luaL_checktype(L, 2, LUA_TTABLE);
  struct error err;
  GString *tokens = g_string_new(NULL);
  bool ok = xml_read(text, tokens, &err);
  int status = LUA_OK;
  if (ok) {
    lua_pushcfunction(L, build);
    lua_pushlightuserdata(L, tokens);
    lua_pushvalue(L, 2);
    status = lua_pcall(L, 2, 1, 0);
  }
  g_string_free(tokens, TRUE);
  if (status != LUA_OK) return lua_error(L);
  return ok ? 1 : stack_push_failure(L, &err);
}

int module_xml(lua_State *L) {
  static const luaL_Reg functions[] = {{"parse", parse}, {NULL, NULL}};
  luaL_newlib(L, functions);
  lua_pushinteger(L, XML_MOST_BYTES);
  lua_setfield(L, -2, "MOST_BYTES");
  return 1;
}
