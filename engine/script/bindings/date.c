/* jobs.native.date: Unix seconds to and from text. A nil zone is UTC. */
#include "base/date.h"

#include "script/runtime/stack.h"

/* format(seconds, [zone], [format]) -> text, in RFC 3339 if there is no format */
static int format(lua_State *L) {
  struct error err;
  char text[4096];
  if (!date_format_as(text, sizeof text, stack_check_time(L, 1), luaL_optstring(L, 3, NULL),
                      luaL_optstring(L, 2, NULL), &err)) {
    stack_refuse(L, "%s", err.message);
  }
  lua_pushstring(L, text);
  return 1;
}

/* parse(text, [zone], [format]) -> seconds | nil, message */
static int parse(lua_State *L) {
  struct bytes text = stack_check_bytes(L, 1);
  struct error err;
  int64_t time_us;
  if (strlen(text.data) != text.size) {
    error_set(&err, ERROR_INVALID, "text with a zero byte is not a time");
  } else if (date_parse(text.data, luaL_optstring(L, 3, NULL), luaL_optstring(L, 2, NULL), &time_us,
                        &err)) {
    stack_push_time(L, time_us);
    return 1;
  }
  return stack_push_failure(L, &err);
}

int module_date(lua_State *L) {
  static const luaL_Reg functions[] = {{"format", format}, {"parse", parse}, {NULL, NULL}};
  luaL_newlib(L, functions);
  return 1;
}
