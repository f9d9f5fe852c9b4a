/* jobs.native.smtp: one message, which lua/jobs/library/mail/init.lua has checked and given its
 * headers. */
#include "library/smtp.h"

#include "base/clock.h"
#include "library/address.h"
#include "script/runtime/activity.h"

static void free_smtp(void *smtp) {
  smtp_free(smtp);
}

static const struct activity_type message_type = {"jobs.Message", free_smtp};

static struct smtp_server read_server(lua_State *L, int index) {
  static const char *const securities[] = {"none", "starttls", "tls", NULL};
  lua_getfield(L, index, "security");
  return (struct smtp_server){.security = luaL_checkoption(L, -1, NULL, securities),
                              .host = field_text(L, index, "host", "the host"),
                              .port = (int)field_integer(L, index, "port"),
                              .user = field_text(L, index, "user", "the user"),
                              .password = field_text(L, index, "password", "the password"),
                              .ca_file = field_text(L, index, "ca_file", "the path"),
                              .timeout_us = field_duration(L, index, "timeout", NEVER)};
}

/* Leaves on the stack the memory that the attachments point to. */
static void read_attachments(lua_State *L, int index, struct smtp_message *message) {
  lua_getfield(L, index, "attachments");
  int list = lua_gettop(L);
  size_t count = lua_rawlen(L, list);
  struct smtp_attachment *attachments = lua_newuserdatauv(L, count * sizeof *attachments, 0);
  for (size_t i = 0; i < count; i++) {
    luaL_checkstack(L, LUA_MINSTACK, "too many attachments");
    lua_rawgeti(L, list, (lua_Integer)i + 1);
    int attachment = lua_gettop(L);
    attachments[i].path = field_text(L, attachment, "path", "the path");
    attachments[i].content = field_bytes(L, attachment, "content");
    attachments[i].type = field_text(L, attachment, "type", "the type");
    attachments[i].headers = field_texts(L, attachment, "headers", "a header");
  }
  message->attachments = attachments;
  message->attachment_count = count;
}

static int push_result(lua_State *L, int status, lua_KContext unused) {
  const struct activity *activity = lua_touserdata(L, -1);
  struct error err;
  if (!smtp_result(activity->handle, &err)) return activity_fail(L, &err);
  lua_pushboolean(L, true);
  return 1;
}

/* send(server, message) returns true, or nil and a message. */
static int send_message(lua_State *L) {
  struct smtp_server server = read_server(L, 1);
  struct smtp_message message = {.sender = field_text(L, 2, "sender", "an address"),
                                 .text = field_bytes(L, 2, "text"),
                                 .html = field_bytes(L, 2, "html")};
  message.recipients = field_texts(L, 2, "recipients", "an address");
  message.headers = field_texts(L, 2, "headers", "a header");
  read_attachments(L, 2, &message);
  struct activity *activity = activity_push(L, &message_type);
  lua_toclose(L, -1);
  struct error err;
  activity->handle =
      smtp_start(executor_loop(host_executor(L)), &server, &message, activity_wake, activity, &err);
  if (activity->handle == NULL) return activity_fail(L, &err);
  return wait_for(L, &activity->waiter, push_result);
}

/* ascii_domain(name) returns the name as DNS spells it, or nil if it is not a valid name. */
static int ascii_domain(lua_State *L) {
  struct error err;
  g_autofree char *ascii = address_ascii_name(luaL_checkstring(L, 1), &err);
  if (ascii == NULL && err.kind != ERROR_INVALID) host_raise(L, &err);
  lua_pushstring(L, ascii);
  return 1;
}

int module_smtp(lua_State *L) {
  activity_declare(L, &message_type);
  static const luaL_Reg functions[] = {
      {"send", send_message}, {"ascii_domain", ascii_domain}, {NULL, NULL}};
  luaL_newlib(L, functions);
  return 1;
}
