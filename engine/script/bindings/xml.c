/* jobs.native.xml: builds the tree of jobs.xml, and converts the encodings of feeds. */
#include "library/xml.h"

#include "base/text.h"
#include "script/runtime/stack.h"

static int close_buffer(lua_State *L) {
  GString **buffer = lua_touserdata(L, 1);
  if (*buffer != NULL) g_string_free(g_steal_pointer(buffer), TRUE);
  return 0;
}

/* The buffer is freed when the calling function returns or raises. */
static GString *push_buffer(lua_State *L) {
  GString **buffer = stack_push_closable(L, "jobs.xml.buffer", sizeof(GString *), close_buffer);
  return *buffer = g_string_new(NULL);
}

/* parse(text, metatable) -> root | nil, message */
static int parse(lua_State *L) {
  struct bytes document = stack_check_bytes(L, 1);
  luaL_checktype(L, 2, LUA_TTABLE);
  struct error err;
  GString *tokens = push_buffer(L);
  if (!xml_read(document, tokens, &err)) return stack_push_failure(L, &err);

  /* The elements that are still open are kept on the Lua stack. */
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

/* to_utf8(text, encoding) -> text with U+FFFD for bad bytes | nil if the encoding is unknown */
static int to_utf8(lua_State *L) {
  struct bytes text = stack_check_bytes(L, 1);
  const char *encoding = luaL_checkstring(L, 2);
  GString *utf8 = push_buffer(L);
  if (!text_append_converted(utf8, text, encoding)) return 0;
  lua_pushlstring(L, utf8->str, utf8->len);
  return 1;
}

int module_xml(lua_State *L) {
  static const luaL_Reg functions[] = {{"parse", parse}, {"to_utf8", to_utf8}, {NULL, NULL}};
  luaL_newlib(L, functions);
  lua_pushinteger(L, XML_MOST_BYTES);
  lua_setfield(L, -2, "MOST_BYTES");
  return 1;
}
