#include "fuzz_parsers.h"

#include <lauxlib.h>
#include <sqlite3.h>

#include "base/clock.h"
#include "base/sql/value.h"
#include "base/zone.h"
#include "core/abridge.h"
#include "core/error_group.h"
#include "core/order.h"
#include "core/record.h"
#include "core/unique.h"
#include "library/inflater.h"
#include "library/url.h"
#include "store/pack.h"

#ifdef LUAJOBS_POSTGRES
#include "base/postgres/lexer.h"
#include "store/postgres/dialect.h"
#endif
#ifdef LUAJOBS_MYSQL
#include "library/database/mysql_address.h"
#endif

#define MOST_INFLATED_BYTES (1 << 20)

/* Lua ends each string with a zero, which would hide a read of one byte too many. */
static GBytes *exact_copy(lua_State *L, int index) {
  size_t size;
  const char *data = luaL_checklstring(L, index, &size);
  return g_bytes_new(data, size);
}

static int push_string(lua_State *L, const GString *string) {
  lua_pushlstring(L, string->str, string->len);
  return 1;
}

static int push_failure(lua_State *L, const struct error *err) {
  lua_pushnil(L);
  lua_pushstring(L, err->message);
  return 2;
}

struct repacking {
  GString *data;
  struct item last;
};

static void append_item(void *context, const struct item *item) {
  struct repacking *repacking = context;
  pack_append(repacking->data, item, &repacking->last);
  repacking->last = *item;
}

/* repack(data, count) -> the items of a pack, written afresh | nil, message */
static int repack(lua_State *L) {
  g_autoptr(GBytes) pack = exact_copy(L, 1);
  g_autoptr(GString) data = g_string_new(NULL);
  g_autofree struct store *store = g_new0(struct store, 1); /* It only takes the error. */
  pack_each(store, 1, lua_tointeger(L, 2), bytes_in(pack), append_item, &(struct repacking){data});
  return store->is_poisoned ? push_failure(L, &store->poison) : push_string(L, data);
}

/* abridge(value, room) -> a value */
static int abridge(lua_State *L) {
  g_autoptr(GBytes) value = exact_copy(L, 1);
  g_autoptr(GString) out = g_string_new(NULL);
  abridge_value(out, bytes_in(value), (size_t)lua_tointeger(L, 2));
  return push_string(L, out);
}

/* list_events(a record's events) -> a value */
static int list_events(lua_State *L) {
  g_autoptr(GBytes) events = exact_copy(L, 1);
  g_autoptr(GString) out = g_string_new(NULL);
  record_list_events(out, bytes_in(events));
  return push_string(L, out);
}

/* run_sql(path, script) changes an SQLite file. */
static int run_sql(lua_State *L) {
  const char *path = luaL_checkstring(L, 1), *script = luaL_checkstring(L, 2);
  sqlite3 *handle;
  if (sqlite3_open(path, &handle) != SQLITE_OK ||
      sqlite3_exec(handle, script, NULL, NULL, NULL) != SQLITE_OK) {
    g_error("%s", sqlite3_errmsg(handle));
  }
  sqlite3_close(handle);
  return 0;
}

/* check_store(path) -> whether it is sound, message | nil, why it does not open */
static int check_store(lua_State *L) {
  static const struct log log = {.level = LOG_ERROR};
  struct store_options options = {
      luaL_checkstring(L, 1), order_arrange,        error_group_of, unique_encode,
      .scratch = true,        .patience_us = NEVER, .log = &log};
  struct error err = {0};
  struct store *store = store_open(&options, &err);
  if (store == NULL) return push_failure(L, &err);
  lua_pushboolean(L, store_verify(store, &err));
  store_close(store);
  lua_pushstring(L, err.message);
  return 2;
}

/* load_zone(folder, name) -> whether that is a zone, which the process then knows by its name */
static int load_zone(lua_State *L) {
  const char *folder = luaL_checkstring(L, 1), *name = luaL_checkstring(L, 2);
  g_autofree char *before = g_strdup(g_getenv("TZDIR"));
  g_setenv("TZDIR", folder, true);
  lua_pushboolean(L, zone_find(name, &(struct error){0}) != NULL);
  g_setenv("TZDIR", before != NULL ? before : "", true);
  return 1;
}

/* read_url(text) -> the URL without its login, its origin | nil, message. It requests nothing. */
static int read_url(lua_State *L) {
  struct error err;
  if (!libcurl_load(&err)) return luaL_error(L, "%s", err.message);
  CURLU *url = url_parse(luaL_checkstring(L, 1), &err);
  if (url == NULL) return push_failure(L, &err);
  g_autofree char *whole = url_without_login(url);
  g_autofree char *origin = url_origin(url);
  url_names_private_host(url);
  if (!url_same_origin(url, url)) g_error("%s differs from its own origin", whole);
  libcurl.url_cleanup(url);
  lua_pushstring(L, whole);
  lua_pushstring(L, origin);
  return 2;
}

static bool collect(void *context, struct bytes bytes, struct error *err) {
  GString *out = g_string_append_len(context, bytes.data, (gssize)bytes.size);
  return out->len <= MOST_INFLATED_BYTES || error_set(err, ERROR_OUTSIDE, "it is too long");
}

/* inflate(body, how many bytes arrive at a time) -> text | nil, message */
static int inflate_body(lua_State *L) {
  g_autoptr(GBytes) held = exact_copy(L, 1);
  g_autoptr(GString) out = g_string_new(NULL);
  struct bytes body = bytes_in(held);
  size_t step = (size_t)lua_tointeger(L, 2);
  struct inflater *inflater = inflater_new(true, collect, out);
  struct error err;
  bool is_sound = true;
  for (size_t at = 0; is_sound && at < body.size; at += step) {
    struct bytes piece = {body.data + at, MIN(step, body.size - at)};
    is_sound = inflater_write(inflater, piece, &err);
  }
  is_sound = is_sound && inflater_finish(inflater, &err);
  inflater_free(inflater);
  return is_sound ? push_string(L, out) : push_failure(L, &err);
}

/* read_decimal(a server's text) -> a number, or the text if no number has its digits */
static int read_decimal(lua_State *L) {
  struct value value = value_of_decimal(bytes_of(luaL_checkstring(L, 1)));
  if (value.type == VALUE_INTEGER) lua_pushinteger(L, value.integer);
  if (value.type == VALUE_FLOAT) lua_pushnumber(L, value.real);
  if (value.type == VALUE_TEXT) lua_pushlstring(L, value.bytes.data, value.bytes.size);
  return 1;
}

#ifdef LUAJOBS_POSTGRES
/* translate_sql(text) -> statements, parameters | nil, message */
static int translate_sql(lua_State *L) {
  struct error err;
  size_t parameters = 0;
  g_autoptr(GPtrArray) statements = dialect_of_user(luaL_checkstring(L, 1), &parameters, &err);
  if (statements == NULL) return push_failure(L, &err);
  g_autoptr(GString) calls = g_string_new(NULL);
  lua_newtable(L);
  for (guint i = 0; i < statements->len; i++) {
    statement_effect(statements->pdata[i], calls);
    lua_pushstring(L, statements->pdata[i]);
    lua_rawseti(L, -2, i + 1);
  }
  lua_pushinteger(L, (lua_Integer)parameters);
  return 2;
}

/* split_sql(text) -> its tokens */
static int split_sql(lua_State *L) {
  const char *sql = luaL_checkstring(L, 1);
  lua_newtable(L);
  for (struct token token; (token = lexer_next(&sql)).kind != TOKEN_END;) {
    lua_pushlstring(L, token.text.data, token.text.size);
    lua_rawseti(L, -2, (lua_Integer)lua_rawlen(L, -2) + 1);
  }
  return 1;
}
#endif

#ifdef LUAJOBS_MYSQL
/* name_mysql_address(url) -> what messages call it | nil, message. It does not connect. */
static int name_mysql_address(lua_State *L) {
  struct mysql_address address;
  struct error err;
  bool is_read = mysql_address_read(&address, luaL_checkstring(L, 1), &err);
  g_autofree char *name = is_read ? mysql_address_name(&address) : NULL;
  mysql_address_clear(&address);
  if (!is_read) return push_failure(L, &err);
  lua_pushstring(L, name);
  return 1;
}
#endif

int fuzz_parsers_open(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"repack", repack},
      {"abridge", abridge},
      {"list_events", list_events},
      {"run_sql", run_sql},
      {"check_store", check_store},
      {"load_zone", load_zone},
      {"read_url", read_url},
      {"inflate", inflate_body},
      {"read_decimal", read_decimal},
#ifdef LUAJOBS_POSTGRES
      {"translate_sql", translate_sql},
      {"split_sql", split_sql},
#endif
#ifdef LUAJOBS_MYSQL
      {"name_mysql_address", name_mysql_address},
#endif
      {NULL, NULL},
  };
  luaL_newlib(L, functions);
  return 1;
}
