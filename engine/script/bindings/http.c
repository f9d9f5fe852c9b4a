/* jobs.native.http: one request, which lua/jobs/library/http/init.lua has checked. */
#include "base/clock.h"
#include "library/fetch.h"
#include "script/codecs/headers.h"
#include "script/runtime/activity.h"

static void free_fetch(void *fetch) {
  fetch_free(fetch);
}

static const struct activity_type request_type = {"jobs.Request", free_fetch};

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
  for (struct header header; fetch_next_header(fetch, &header);) headers_add_to_table(L, &header);
  lua_setfield(L, -2, "headers");
  return 1;
}

/* fetch(request) returns a response, or nil and a message. */
static int fetch(lua_State *L) {
  struct fetch_request request = {.method = field_text(L, 1, "method", "the method"),
                                  .url = field_text(L, 1, "url", "the URL"),
                                  .public_only = field_boolean(L, 1, "public_only"),
                                  .decompress = field_boolean(L, 1, "decompress"),
                                  .timeout_us = field_duration(L, 1, "timeout", NEVER),
                                  .redirects = (int)MIN(field_integer(L, 1, "redirects"), INT_MAX),
                                  .memory_limit = (size_t)field_integer(L, 1, "memory_limit"),
                                  .to_file = field_text(L, 1, "to_file", "the path"),
                                  .file_limit = (size_t)field_integer(L, 1, "file_limit"),
                                  .ca_file = field_text(L, 1, "ca_file", "the path")};

  /* The list holds a name, its value, the next name, and so on. */
  const char **texts = field_texts(L, 1, "header_list", "a header");
  request.header_count = g_strv_length((char **)texts) / 2;
  struct header *headers = lua_newuserdatauv(L, request.header_count * sizeof *headers, 0);
  for (size_t i = 0; i < request.header_count; i++) {
    headers[i] = (struct header){texts[2 * i], texts[2 * i + 1]};
  }
  request.headers = headers;

  request.piece_count = lua_getfield(L, 1, "pieces") == LUA_TTABLE ? lua_rawlen(L, -1) : 0;
  struct upload_piece *pieces = lua_newuserdatauv(L, request.piece_count * sizeof *pieces, 0);
  for (size_t i = 0; i < request.piece_count; i++) {
    lua_rawgeti(L, -2, (lua_Integer)i + 1);
    pieces[i].path = field_text(L, lua_gettop(L), "path", "the path");
    pieces[i].content = field_bytes(L, lua_gettop(L), "content");
    lua_pop(L, 1);
  }
  request.body = pieces;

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
