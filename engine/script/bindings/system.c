/* jobs.native.system: the little that Lua's own library lacks. */
#include <sys/ioctl.h>
#include <uv.h>

#include "base/clock.h"
#include "base/text.h"
#include "script/codecs/value.h"
#include "script/embedded.h"
#include "script/runtime/runner.h"
#include "script/runtime/scratch.h"
#include "script/runtime/stack.h"

static int return_owned(lua_State *L, char *text) {
  lua_pushstring(L, text);
  g_free(text);
  return 1;
}

/* absolute(path) -> without "." and "..", but with its links */
static int absolute(lua_State *L) {
  return return_owned(L, g_canonicalize_filename(luaL_checkstring(L, 1), NULL));
}

/* real(path) -> with its links resolved, or nil if it does not exist */
static int real(lua_State *L) {
  return return_owned(L, realpath(luaL_checkstring(L, 1), NULL));
}

/* make_directory(path) -> true | nil, message */
static int make_directory(lua_State *L) {
  const char *path = luaL_checkstring(L, 1);
  return luaL_fileresult(L, g_mkdir_with_parents(path, 0777) == 0, path);
}

/* columns(descriptor) -> the width of the terminal, or nil if it is none */
static int columns(lua_State *L) {
  struct winsize size;
  if (ioctl((int)luaL_checkinteger(L, 1), TIOCGWINSZ, &size) != 0) return 0;
  lua_pushinteger(L, size.ws_col > 0 ? size.ws_col : 80);
  return 1;
}

/* visible(text) -> one line that cannot steer a terminal */
static int visible(lua_State *L) {
  struct bytes text = stack_check_bytes(L, 1);
  text_append_visible(scratch_begin(L, lua_upvalueindex(1)), text);
  scratch_push_string(L, lua_upvalueindex(1));
  return 1;
}

/* describe(error) -> its text, as a job's error would be shown */
static int describe(lua_State *L) {
  runner_push_message(L, 1, scratch_begin(L, lua_upvalueindex(1)));
  return 1;
}

/* duration(text) -> seconds | nil */
static int duration(lua_State *L) {
  struct bytes text = stack_check_bytes(L, 1);
  int64_t duration_us;
  if (strlen(text.data) != text.size || !clock_parse_duration(text.data, &duration_us)) return 0;
  stack_push_time(L, duration_us);
  return 1;
}

/* is_list(value) -> whether it is a table whose keys are exactly 1 to n */
static int is_list(lua_State *L) {
  lua_pushboolean(L, lua_istable(L, 1) && value_is_list(L, 1, (lua_Integer)lua_rawlen(L, 1)));
  return 1;
}

/* steady() -> seconds on a clock that never jumps */
static int steady(lua_State *L) {
  lua_pushnumber(L, (double)clock_steady_us() / SECOND);
  return 1;
}

/* embedded(path) -> the text of a file under lua/, or nil */
static int embedded(lua_State *L) {
  const struct embedded_file *file = embedded_find(luaL_checkstring(L, 1));
  if (file == NULL) return 0;
  lua_pushlstring(L, file->start, (size_t)(file->end - file->start));
  return 1;
}

/* raise(message): with the place in the user's code that led here */
static int raise_message(lua_State *L) {
  lua_settop(L, 1);
  stack_raise(L);
}

/* place() -> that place, or "" */
static int place(lua_State *L) {
  if (!stack_push_place(L)) lua_pushliteral(L, "");
  return 1;
}

/* traceback() -> the user's part of the stack, for a message handler */
static int traceback(lua_State *L) {
  stack_push_traceback(L, L, 1);
  return 1;
}

/* fold(text) -> a form that is the same for every case and every encoding of its accents */
static int fold(lua_State *L) {
  struct bytes text = stack_check_bytes(L, 1);
  GString *result = scratch_begin(L, lua_upvalueindex(1));
  char *valid = g_utf8_make_valid(text.data, (gssize)text.size);
  char *folded = g_utf8_casefold(valid, -1);
  char *normal = g_utf8_normalize(folded, -1, G_NORMALIZE_ALL_COMPOSE);
  g_string_append(result, normal);
  g_free(normal);
  g_free(folded);
  g_free(valid);
  scratch_push_string(L, lua_upvalueindex(1));
  return 1;
}

static int pid(lua_State *L) {
  lua_pushinteger(L, uv_os_getpid());
  return 1;
}

/* cores() -> how many this process may run on */
static int cores(lua_State *L) {
  lua_pushinteger(L, uv_available_parallelism());
  return 1;
}

int module_system(lua_State *L) {
  static const luaL_Reg functions[] = {{"absolute", absolute},
                                       {"real", real},
                                       {"make_directory", make_directory},
                                       {"columns", columns},
                                       {"visible", visible},
                                       {"describe", describe},
                                       {"duration", duration},
                                       {"is_list", is_list},
                                       {"steady", steady},
                                       {"embedded", embedded},
                                       {"raise", raise_message},
                                       {"place", place},
                                       {"traceback", traceback},
                                       {"fold", fold},
                                       {"pid", pid},
                                       {"cores", cores},
                                       {NULL, NULL}};
  luaL_newlibtable(L, functions);
  scratch_push_new(L);
  luaL_setfuncs(L, functions, 1);
  set_text(L, "version", LUAJOBS_VERSION);
  set_text(L, "host", g_get_host_name());
  return 1;
}
