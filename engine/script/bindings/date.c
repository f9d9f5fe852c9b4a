/* jobs.native.date: Unix seconds to and from text. */
#include <glib.h>

#include "base/date.h"
#include "script/runtime/stack.h"

/* format(seconds) -> RFC 3339 in UTC */
static int format(lua_State *L) {
  int64_t time_us = stack_check_time(L, 1);
  char text[sizeof "2026-01-31T09:30:00.000001Z"];
  char *formatted = date_format(time_us);
  g_strlcpy(text, formatted, sizeof text);
  g_free(formatted); /* before Lua can raise */
  lua_pushstring(L, text);
  return 1;
}

/* parse(text, [zone]) -> seconds | nil, message */
static int parse(lua_State *L) {
  struct error err;
  int64_t time_us;
  if (!date_parse(luaL_checkstring(L, 1), luaL_optstring(L, 2, NULL), &time_us, &err)) {
    return stack_push_failure(L, &err);
  }
  stack_push_time(L, time_us);
  return 1;
}

/* parse_rfc822(text) -> seconds | nil, message */
static int parse_rfc822(lua_State *L) {
  struct error err;
  int64_t time_us;
  if (!date_parse_rfc822(luaL_checkstring(L, 1), &time_us, &err)) {
    if (err.kind == ERROR_INVALID) return stack_push_failure(L, &err);
    stack_refuse(L, "%s", err.message); /* or a good date would pass for a bad one */
  }
  stack_push_time(L, time_us);
  return 1;
}

int module_date(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"format", format}, {"parse", parse}, {"parse_rfc822", parse_rfc822}, {NULL, NULL}};
  luaL_newlib(L, functions);
  return 1;
}
