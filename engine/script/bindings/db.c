/* jobs.native.db: the user's SQL. Each function is a method: (db, sql, parameters...). */
#include "executor/statement.h"
#include "script/codecs/value.h"
#include "script/runtime/host.h"
#include "script/runtime/runner.h"
#include "script/runtime/wait.h"

#define CURSOR "jobs.Cursor"
#define BLOB "jobs.Blob"
#define FEW_PARAMETERS 16
#define FIRST_PARAMETER 3
#define MOST_VALUES_KEPT 4096
#define FORM lua_upvalueindex(1)
#define SHARED_CURSOR lua_upvalueindex(2) /* for the calls that are over when they return */

struct cursor;

/* One of the five methods: how many rows it wants, and how it returns them, with the cursor on top.
 */
struct form {
  const char *name;
  size_t most_rows;
  bool streams;
  int (*answer)(lua_State *L, struct cursor *cursor);
};

struct cursor {
  const struct form *form;
  bool is_own; /* to one call */
  struct statement statement;
  guint next; /* the first value of the next row */
};

static int end_cursor(lua_State *L) {
  struct cursor *cursor = lua_touserdata(L, 1);
  statement_end(&cursor->statement);
  result_destroy(&cursor->statement.rows);
  return 0;
}

static struct cursor *push_cursor(lua_State *L) {
  struct cursor *cursor = lua_newuserdatauv(L, sizeof *cursor, 0);
  memset(cursor, 0, sizeof *cursor);
  luaL_setmetatable(L, CURSOR);
  return cursor;
}

/* blob(bytes) -> a parameter that is bound as a blob, even if the bytes are valid text */
static int blob(lua_State *L) {
  luaL_checktype(L, 1, LUA_TSTRING);
  *(struct bytes *)lua_newuserdatauv(L, sizeof(struct bytes), 1) = stack_check_bytes(L, 1);
  lua_pushvalue(L, 1);
  lua_setiuservalue(L, -2, 1); /* This keeps the string alive. */
  luaL_newmetatable(L, BLOB);
  lua_setmetatable(L, -2);
  return 1;
}

static struct value read_parameter(lua_State *L, int index) {
  switch (lua_type(L, index)) {
    case LUA_TNIL:
      return (struct value){VALUE_NULL};
    case LUA_TBOOLEAN:
      return (struct value){VALUE_BOOLEAN, .integer = lua_toboolean(L, index)};
    case LUA_TSTRING:
      return (struct value){VALUE_TEXT, .bytes = stack_check_bytes(L, index)};
    case LUA_TNUMBER:
      return lua_isinteger(L, index)
                 ? (struct value){VALUE_INTEGER, .integer = lua_tointeger(L, index)}
                 : (struct value){VALUE_FLOAT, .real = lua_tonumber(L, index)};
    default:
      if (value_is_null(L, index)) return (struct value){VALUE_NULL};
      const struct bytes *bytes = luaL_testudata(L, index, BLOB);
      if (bytes != NULL) return (struct value){VALUE_BLOB, .bytes = *bytes};
      stack_refuse(L, "parameter %d is a %s, which SQL cannot hold%s", index - FIRST_PARAMETER + 1,
                   luaL_typename(L, index),
                   lua_istable(L, index) ? "; jobs.json.encode makes text of it" : "");
  }
}

_Noreturn static void refuse(lua_State *L, const struct error *err) {
  wait_check_stop(L);
  if (err->kind != ERROR_INVALID) host_raise(L, err);
  stack_refuse(L, "jobs.db: %s", err->message);
}

/* The stack holds the arguments and then the cursor. It comes here again after each wait. */
static int run(lua_State *L, int unused_status, lua_KContext unused_context) {
  int top = lua_gettop(L);
  struct cursor *cursor = lua_touserdata(L, top);
  struct bytes sql = stack_check_bytes(L, 2);
  size_t count = (size_t)(top - FIRST_PARAMETER);
  struct value few[FEW_PARAMETERS];
  struct value *parameters =
      count <= FEW_PARAMETERS ? few : lua_newuserdatauv(L, count * sizeof *few, 0);
  for (size_t i = 0; i < count; i++) parameters[i] = read_parameter(L, FIRST_PARAMETER + (int)i);
  struct error err;
  struct statement_request request = {sql,
                                      parameters,
                                      count,
                                      cursor->form->most_rows,
                                      cursor->form->streams,
                                      cursor->is_own && wait_can_yield(L)};
  enum query_status status =
      statement_run(&cursor->statement, host_of(L)->executor, &request, &err);
  if (status == QUERY_FAILED) refuse(L, &err);
  lua_settop(L, top);
  if (status == QUERY_WAITING) return wait_aside(L, &cursor->statement.waiter, run);
  cursor->next = 0;
  int results = cursor->form->answer(L, cursor);
  bool keeps_rows = cursor->form->streams || (!cursor->is_own && cursor->next < MOST_VALUES_KEPT);
  if (!keeps_rows) result_destroy(&cursor->statement.rows);
  return results;
}

static int call_method(lua_State *L) {
  const struct form *form = lua_touserdata(L, FORM);
  const struct executor *executor = host_executor(L);
  if (!lua_istable(L, 1) || lua_type(L, 2) != LUA_TSTRING) {
    stack_refuse(L, "call jobs.db's methods with a colon and SQL, as in jobs.db:exec(sql, ...)");
  }
  luaL_argcheck(L, strlen(lua_tostring(L, 2)) == lua_rawlen(L, 2), 2,
                "SQL cannot hold a zero byte");
  if (form->streams || statements_can_yield(executor)) {
    push_cursor(L)->is_own = true;
  } else {
    lua_pushvalue(L, SHARED_CURSOR);
  }
  ((struct cursor *)lua_touserdata(L, -1))->form = form;
  return run(L, LUA_OK, 0);
}

static void push_value(lua_State *L, struct value value) {
  if (value.type == VALUE_INTEGER) {
    lua_pushinteger(L, value.integer);
  } else if (value.type == VALUE_FLOAT) {
    lua_pushnumber(L, value.real);
  } else if (value.type == VALUE_BOOLEAN) {
    lua_pushboolean(L, value.integer != 0);
  } else if (value.type == VALUE_NULL) {
    lua_pushnil(L);
  } else {
    lua_pushlstring(L, value.bytes.data, value.bytes.size);
  }
}

/* In a row keyed by name, the second would silently take the place of the first. */
static void check_names(lua_State *L, const GPtrArray *names) {
  for (guint i = 1; i < names->len; i++) {
    for (guint j = 0; j < i; j++) {
      if (!g_str_equal(names->pdata[i], names->pdata[j])) continue;
      struct error err;
      error_set(&err, ERROR_INVALID, "two columns are named \"%s\"; rename one with AS",
                (const char *)names->pdata[i]);
      refuse(L, &err);
    }
  }
}

/* Pushes the next row, or nil. A finalizer that ran a query meanwhile would take the rows away. */
static bool push_row(lua_State *L, struct cursor *cursor) {
  const struct result *rows = &cursor->statement.rows;
  if (cursor->next >= rows->values->len) {
    lua_pushnil(L);
    return false;
  }
  if (cursor->next == 0) check_names(L, rows->names);
  struct host *host = host_of(L);
  host->is_busy = true;
  lua_createtable(L, 0, (int)rows->names->len);
  for (guint i = 0; i < rows->names->len; i++) {
    push_value(L, g_array_index(rows->values, struct value, cursor->next++));
    lua_setfield(L, -2, rows->names->pdata[i]);
  }
  host->is_busy = false;
  return true;
}

static int answer_exec(lua_State *L, struct cursor *cursor) {
  lua_pushinteger(L, cursor->statement.rows.changes);
  return 1;
}

static int answer_query(lua_State *L, struct cursor *cursor) {
  list_push_new(L);
  while (push_row(L, cursor)) list_append(L);
  lua_pop(L, 1);
  return 1;
}

static int answer_one(lua_State *L, struct cursor *cursor) {
  push_row(L, cursor);
  return 1;
}

static int answer_value(lua_State *L, struct cursor *cursor) {
  const GArray *values = cursor->statement.rows.values;
  push_value(L, values->len > 0 ? g_array_index(values, struct value, 0) : (struct value){0});
  return 1;
}

static int next_row(lua_State *L) {
  struct cursor *cursor = lua_touserdata(L, lua_upvalueindex(1));
  if (cursor->statement.rows.names == NULL) return 0; /* its loop has ended */
  if (cursor->next >= cursor->statement.rows.values->len) {
    struct error err;
    cursor->next = 0;
    if (!statement_fetch(&cursor->statement, &err)) refuse(L, &err);
  }
  push_row(L, cursor);
  return 1;
}

/* What a generic for takes: the iterator, two values that it ignores, and the cursor to close. */
static int answer_each(lua_State *L, struct cursor *cursor) {
  lua_pushvalue(L, -1);
  lua_pushcclosure(L, next_row, 1);
  lua_pushnil(L);
  lua_pushnil(L);
  lua_pushvalue(L, -4);
  return 4;
}

/* transaction(fn, ...) -> what fn returns. It cannot yield, so nothing can leave one half done. */
static int transaction(lua_State *L) {
  struct executor *executor = host_executor(L);
  struct error err;
  lua_pushcfunction(L, runner_note_traceback);
  lua_insert(L, 1);
  if (!access_begin_transaction(executor, &err)) refuse(L, &err);
  bool returned = lua_pcall(L, lua_gettop(L) - 2, LUA_MULTRET, 1) == LUA_OK;
  const struct job *job = executor_job(executor);
  bool keeps = returned || (job != NULL && job_is_ending(job) && job_keeps_writes(job));
  if (!access_end_transaction(executor, keeps, &err) && returned) host_raise(L, &err);
  return returned ? lua_gettop(L) - 1 : lua_error(L);
}

int module_db(lua_State *L) {
  host_of(L); /* so that it is finalized after the cursors */
  stack_push_metatable(L, CURSOR, end_cursor);
  static const struct form forms[] = {{"exec", 0, false, answer_exec},
                                      {"query", SIZE_MAX, false, answer_query},
                                      {"one", 1, false, answer_one},
                                      {"value", 1, false, answer_value},
                                      {"each", SIZE_MAX, true, answer_each}};
  lua_newtable(L);
  for (size_t i = 0; i < G_N_ELEMENTS(forms); i++) {
    lua_pushlightuserdata(L, (void *)&forms[i]);
    push_cursor(L);
    lua_pushcclosure(L, call_method, 2);
    lua_setfield(L, -2, forms[i].name);
  }
  lua_pushcfunction(L, blob);
  lua_setfield(L, -2, "blob");
  lua_pushcfunction(L, transaction);
  lua_setfield(L, -2, "transaction");
  return 1;
}
