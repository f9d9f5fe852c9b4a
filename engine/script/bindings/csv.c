/* jobs.native.csv: the reader under jobs.csv. A failure returns nil and a message, and then the
 * line if it is about one. */
#include <glib.h>

#include "library/records.h"
#include "script/runtime/stack.h"

#define READER "jobs.csv reader"

static struct records *check_reader(lua_State *L) {
  struct records **reader = luaL_checkudata(L, 1, READER);
  if (*reader == NULL) luaL_error(L, "the CSV file is closed");
  return *reader;
}

/* open(path, [encoding]) -> reader */
static int reader_open(lua_State *L) {
  const char *path = luaL_checkstring(L, 1), *encoding = luaL_optstring(L, 2, NULL);
  struct records **reader = lua_newuserdatauv(L, sizeof(struct records *), 0);
  struct error err;
  *reader = records_open(path, encoding, &err);
  luaL_setmetatable(L, READER);
  return *reader != NULL ? 1 : stack_push_failure(L, &err);
}

static int reader_close(lua_State *L) {
  records_close(g_steal_pointer((struct records **)luaL_checkudata(L, 1, READER)));
  return 0;
}

/* reader:restart({ separator, quoting, trims }, is_preview) */
static int reader_restart(lua_State *L) {
  static const char *const quotings[] = {[RECORDS_QUOTED] = "quoted",
                                         [RECORDS_UNQUOTED] = "unquoted",
                                         [RECORDS_PROBABLY_QUOTED] = "probably quoted",
                                         NULL};
  bool is_preview = lua_toboolean(L, 3);
  lua_getfield(L, 2, "separator");
  lua_getfield(L, 2, "quoting");
  struct records_dialect dialect = {
      .separator = luaL_checkstring(L, -2)[0],
      .quoting = (enum records_quoting)luaL_checkoption(L, -1, NULL, quotings),
  };
  dialect.trims = field_boolean(L, 2, "trims");
  records_restart(check_reader(L), dialect, is_preview);
  return 0;
}

/* reader:expect_cells(count) */
static int reader_expect_cells(lua_State *L) {
  records_expect_cells(check_reader(L), (int)luaL_checkinteger(L, 2));
  return 0;
}

/* reader:seek(offset, skip, line, fewest_cells) -> true */
static int reader_seek(lua_State *L) {
  struct records_position position = {luaL_checkinteger(L, 2), luaL_checkinteger(L, 3),
                                      luaL_checkinteger(L, 4), luaL_checkinteger(L, 5)};
  struct error err;
  return stack_push_outcome(L, records_seek(check_reader(L), position, &err), &err);
}

static struct bytes cell_at(const struct record *record, int index) {
  if (index >= record->count) return bytes_of("");
  uint32_t start = record->bounds[index];
  return (struct bytes){record->text + start, record->bounds[index + 1] - start};
}

/* Keys the cells by the list at `names`, in which false stands for a column with no name. */
static bool push_row(lua_State *L, const struct record *record, int names, struct error *err) {
  int width = (int)lua_rawlen(L, names);
  lua_createtable(L, 0, width);
  for (int i = 0; i < MAX(width, record->count); i++) {
    struct bytes cell = cell_at(record, i);
    if (lua_rawgeti(L, names, i + 1) == LUA_TSTRING) {
      lua_pushlstring(L, cell.data, cell.size);
      lua_rawset(L, -3);
    } else if (cell.size == 0) {
      lua_pop(L, 1);
    } else {
      return error_set(err, ERROR_INVALID,
                       "cell %d has no name in the header; quote a cell that holds the separator, "
                       "or set the option \"header\" (its line), \"separator\" or \"columns\"",
                       i + 1);
    }
  }
  return true;
}

/* Pushes "offset:skip:line:fewest_cells". The digits are written by hand, because printf would add
 * a third to the cost of a row. */
static void push_position(lua_State *L, struct records_position position) {
  const int64_t parts[] = {position.fewest_cells, position.line, position.skip, position.offset};
  char text[G_N_ELEMENTS(parts) * sizeof "18446744073709551615"], *end = text + sizeof text,
                                                                  *start = end;
  for (size_t i = 0; i < G_N_ELEMENTS(parts); i++) {
    if (i > 0) *--start = ':';
    uint64_t rest = (uint64_t)parts[i];
    do {
      *--start = (char)('0' + rest % 10);
    } while ((rest /= 10) > 0);
  }
  lua_pushlstring(L, start, (size_t)(end - start));
}

/* reader:read([names]) -> row or list, position, line, is_cut_short; or nothing at the end */
static int reader_read(lua_State *L) {
  struct records *records = check_reader(L);
  bool is_keyed = lua_istable(L, 2);
  struct record record;
  struct error err;
  bool ok = records_read(records, &record, &err);
  if (ok && record.count == 0) return 0;
  if (!ok || (is_keyed && !push_row(L, &record, 2, &err))) {
    stack_push_failure(L, &err);
    lua_pushinteger(L, record.line);
    return 3;
  }
  if (!is_keyed) {
    lua_createtable(L, record.count, 0);
    for (int i = 0; i < record.count; i++) {
      struct bytes cell = cell_at(&record, i);
      lua_pushlstring(L, cell.data, cell.size);
      lua_rawseti(L, -2, i + 1);
    }
  }
  push_position(L, records_tell(records));
  lua_pushinteger(L, record.line);
  lua_pushboolean(L, record.is_cut_short);
  return 4;
}

/* needs_escape(text) -> boolean */
static int needs_escape(lua_State *L) {
  lua_pushboolean(L, records_needs_escape(stack_check_bytes(L, 1)));
  return 1;
}

int module_csv(lua_State *L) {
  static const luaL_Reg methods[] = {{"restart", reader_restart},
                                     {"expect_cells", reader_expect_cells},
                                     {"seek", reader_seek},
                                     {"read", reader_read},
                                     {NULL, NULL}};
  static const luaL_Reg functions[] = {
      {"open", reader_open}, {"needs_escape", needs_escape}, {NULL, NULL}};
  stack_push_metatable(L, READER, reader_close);
  luaL_setfuncs(L, methods, 0);
  lua_pushvalue(L, -1);
  lua_setfield(L, -2, "__index");
  luaL_newlib(L, functions);
  return 1;
}
