/* jobs.native.http: one request, which lua/jobs/library/http/init.lua has checked. */
#include "base/clock.h"
#include "library/fetch.h"
#include "script/runtime/activity.h"

static void free_fetch(void *fetch) {
  fetch_free(fetch);
}

static const struct activity_type request_type = {"jobs.Request", free_fetch};

/* Adds to the table on top, by lower-case name. A cookie may hold a comma, so those get a line
 * each. */
static void add_header(lua_State *L, const struct header *header) {
  luaL_Buffer name;
  luaL_buffinit(L, &name);
  for (const char *at = header->name; *at != '\0'; at++) luaL_addchar(&name, g_ascii_tolower(*at));
  luaL_pushresult(&name);
  lua_pushvalue(L, -1);
  if (lua_rawget(L, -3) == LUA_TNIL) {
    lua_pop(L, 1);
    lua_pushstring(L, header->value);
  } else {
    bool is_cookie = g_ascii_strcasecmp(header->name, "set-cookie") == 0;
    lua_pushfstring(L, "%s%s", is_cookie ? "\n" : ", ", header->value);
    lua_concat(L, 2);
  }
  lua_rawset(L, -3);
}

static int push_response(lua_State *L, int status, lua_KContext unused) {
  struct fetch *fetch = ((struct activity *)lua_touserdata(L, -1))->handle;
  struct fetch_response response;
  struct error err;
  if (!fetch_result(fetch, &response, &err)) return activity_fail(L, &err);
  lua_createtable(L, 0, 4);
  set_integer(L, "status", response.status);
  set_text(L, "url", response.url);
  set_bytes(L, "body", response.body);
  lua_createtable(L, 0, 8);
  for (struct header header; fetch_next_header(fetch, &header);) add_header(L, &header);
  lua_setfield(L, -2, "headers");
  return 1;
}

/* The request's `header_list` holds names and values by turns. */
static void read_headers(lua_State *L, struct fetch_request *request) {
  const char **texts = field_texts(L, 1, "header_list", "a header");
  size_t count = g_strv_length((char **)texts) / 2;
  struct header *headers = lua_newuserdatauv(L, count * sizeof *headers, 0);
  for (size_t i = 0; i < count; i++) headers[i] = (struct header){texts[2 * i], texts[2 * i + 1]};
  request->headers = headers;
  request->header_count = count;
}

/* fetch(request) -> response, or nil and a message */
static int fetch(lua_State *L) {
  struct fetch_request request = {.method = field_text(L, 1, "method", "the method"),
                                  .url = field_text(L, 1, "url", "the URL"),
                                  .body = field_bytes(L, 1, "body"),
                                  .timeout_us = field_duration(L, 1, "timeout", NEVER),
                                  .redirects = (int)MIN(field_integer(L, 1, "redirects"), INT_MAX),
                                  .memory_limit = (size_t)field_integer(L, 1, "memory_limit"),
                                  .to_file = field_text(L, 1, "to_file", "the path"),
                                  .file_limit = (size_t)field_integer(L, 1, "file_limit"),
                                  .ca_file = field_text(L, 1, "ca_file", "the path")};
  read_headers(L, &request);
  struct activity *activity = activity_push(L, &request_type);
  lua_toclose(L, -1);
  struct error err;
  activity->handle =
      fetch_start(activity_transfers(activity), &request, activity_wake, activity, &err);
  if (activity->handle == NULL) return activity_fail(L, &err);
  return wait_for(L, &activity->waiter, push_response);
}

int module_http(lua_State *L) {
  activity_declare(L, &request_type);
  static const luaL_Reg functions[] = {{"fetch", fetch}, {NULL, NULL}};
  luaL_newlib(L, functions);
  return 1;
}
