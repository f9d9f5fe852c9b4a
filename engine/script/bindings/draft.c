/* jobs.native.draft: a file that is written whole or not at all. Each function returns nil and a
 * message if it fails. */
#include "library/draft.h"

#include <glib.h>

#include "library/input.h"
#include "script/runtime/stack.h"

#define DRAFT "jobs draft"

static struct draft *check_draft(lua_State *L) {
  struct draft **draft = luaL_checkudata(L, 1, DRAFT);
  if (*draft == NULL) luaL_error(L, "the file is closed");
  return *draft;
}

/* open(path) returns a draft, which is compressed if the name says so. */
static int open_draft(lua_State *L) {
  const char *path = luaL_checkstring(L, 1);
  struct draft **draft = lua_newuserdatauv(L, sizeof(struct draft *), 0);
  struct error err;
  *draft = draft_open(path, &err);
  luaL_setmetatable(L, DRAFT);
  bool ok = *draft != NULL && (!input_is_compressed(path) || draft_compress(*draft, &err));
  return ok ? 1 : stack_push_failure(L, &err);
}

/* draft:write(text) returns true. */
static int write_text(lua_State *L) {
  struct error err;
  return stack_push_outcome(L, draft_write(check_draft(L), stack_check_bytes(L, 2), &err), &err);
}

/* draft:publish() returns true. */
static int publish(lua_State *L) {
  struct error err;
  return stack_push_outcome(L, draft_publish(check_draft(L), &err), &err);
}

/* draft:append(heading) returns true. */
static int append(lua_State *L) {
  struct error err;
  return stack_push_outcome(L, draft_append(check_draft(L), stack_check_bytes(L, 2), &err), &err);
}

static int close_draft(lua_State *L) {
  draft_close(g_steal_pointer((struct draft **)luaL_checkudata(L, 1, DRAFT)));
  return 0;
}

int module_draft(lua_State *L) {
  static const luaL_Reg methods[] = {
      {"write", write_text}, {"publish", publish}, {"append", append}, {NULL, NULL}};
  static const luaL_Reg functions[] = {{"open", open_draft}, {NULL, NULL}};
  stack_push_metatable(L, DRAFT, close_draft);
  luaL_setfuncs(L, methods, 0);
  lua_pushvalue(L, -1);
  lua_setfield(L, -2, "__index");
  luaL_newlib(L, functions);
  return 1;
}
