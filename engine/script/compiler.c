/* compiler.c: a tool of the build, which turns a Lua file into the bytecode that is embedded.
 * Parsing a command's modules would take as long as all else that it does. Unlike luac, this names
 * the chunk, and is made of the very Lua that will load the result.
 *
 *     compiler NAME SOURCE OUTPUT */
#include <glib.h>
#include <lauxlib.h>
#include <stdbool.h>

static int append(lua_State *L, const void *bytes, size_t size, void *code) {
  g_string_append_len(code, bytes, (gssize)size);
  return 0;
}

static bool compile(lua_State *L, const char *name, const char *source, const char *output) {
  g_autoptr(GError) failure = NULL;
  g_autoptr(GString) code = g_string_new(NULL);
  g_autofree char *text = NULL;
  gsize size = 0;
  bool is_done = g_file_get_contents(source, &text, &size, &failure) &&
                 luaL_loadbufferx(L, text, size, name, "t") == LUA_OK &&
                 lua_dump(L, append, code, false) == 0 && /* unstripped, for tracebacks */
                 g_file_set_contents_full(output, code->str, (gssize)code->len,
                                          G_FILE_SET_CONTENTS_NONE, 0666, &failure);
  if (!is_done) g_printerr("%s\n", failure != NULL ? failure->message : lua_tostring(L, -1));
  return is_done;
}

int main(int count, char **arguments) {
  lua_State *L = count == 4 ? luaL_newstate() : NULL;
  if (L == NULL) return 2;
  bool is_done = compile(L, arguments[1], arguments[2], arguments[3]);
  lua_close(L);
  return is_done ? 0 : 1;
}
