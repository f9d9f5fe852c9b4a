#include <float.h>
#include <math.h>

#include "base/text.h"
#include "script/codecs/json.h"
#include "script/codecs/walk.h"

/* An escape takes up to six bytes for one. Only deep indentation can grow a value further. */
enum { MAX_TEXT_BYTES = 8 * VALUE_MAX_BYTES, SCALAR_BYTES = G_ASCII_DTOSTR_BUF_SIZE };

struct encoder {
  struct walk walk;
  bool pretty;
  /* This counts toward the limit, and is never more than the same value takes as a payload. */
  size_t counted_bytes;
};

/* Every decimal of 15 digits survives a normal double, so a shorter form shows there as zeros,
 * which %g drops. 17 digits always read back. */
static const char *format_float(double number, char text[SCALAR_BYTES]) {
  if (isnan(number)) return "NaN";
  if (isinf(number)) return number > 0 ? "Infinity" : "-Infinity";
  for (int digits = isnormal(number) ? DBL_DIG : 1; digits <= DBL_DECIMAL_DIG; digits++) {
    const char format[] = {'%', '.', (char)('0' + digits / 10), (char)('0' + digits % 10), 'g', 0};
    g_ascii_formatd(text, SCALAR_BYTES, format, number);
    if (g_ascii_strtod(text, NULL) == number) break;
  }
  if (strpbrk(text, ".e") == NULL) g_strlcat(text, ".0", SCALAR_BYTES);
  return text;
}

/* Formats a number or a boolean. The result need not be in `text`. */
static const char *format_scalar(lua_State *L, int index, char text[SCALAR_BYTES]) {
  if (lua_isboolean(L, index)) return lua_toboolean(L, index) ? "true" : "false";
  if (!lua_isinteger(L, index)) return format_float(lua_tonumber(L, index), text);
  g_snprintf(text, SCALAR_BYTES, "%lld", lua_tointeger(L, index));
  return text;
}

static void count_bytes(struct encoder *encoder, size_t size) {
  struct walk *walk = &encoder->walk;
  encoder->counted_bytes += size;
  if (encoder->counted_bytes > VALUE_MAX_BYTES || walk->out->len - walk->start > MAX_TEXT_BYTES) {
    walk_refuse_size(walk);
  }
}

static void write_string(struct encoder *encoder, int index) {
  struct bytes text;
  text.data = lua_tolstring(encoder->walk.L, index, &text.size);
  count_bytes(encoder, text.size);
  text_append_json(encoder->walk.out, text);
}

static void write_line_break(struct encoder *encoder, int depth) {
  if (!encoder->pretty) return;
  g_string_append_c(encoder->walk.out, '\n');
  for (int i = 0; i < depth; i++) g_string_append_len(encoder->walk.out, "  ", 2);
}

/* Every element and field ends in a comma, so that fields can be sorted. This removes the last
 * comma. */
static void write_closing(struct encoder *encoder, char bracket) {
  GString *out = encoder->walk.out;
  if (out->str[out->len - 1] == ',') {
    g_string_truncate(out, out->len - 1);
    write_line_break(encoder, encoder->walk.depth - 1);
  }
  g_string_append_c(out, bracket);
}

static void write_value(struct encoder *encoder);

static void write_array(struct encoder *encoder, lua_Integer length) {
  struct walk *walk = &encoder->walk;
  g_string_append_c(walk->out, '[');
  for (lua_Integer i = 1; i <= length; i++) {
    write_line_break(encoder, walk->depth);
    walk_element(walk, i);
    write_value(encoder);
    g_string_append_c(walk->out, ',');
  }
  write_closing(encoder, ']');
}

/* Whether the table also has the number or boolean that is written as this string key. */
static bool has_colliding_key(lua_State *L, int table, const char *key) {
  if (strcmp(key, "true") == 0 || strcmp(key, "false") == 0) {
    lua_pushboolean(L, key[0] == 't');
  } else if (strcmp(key, "Infinity") == 0 || strcmp(key, "-Infinity") == 0) {
    lua_pushnumber(L, key[0] == '-' ? -HUGE_VAL : HUGE_VAL);
  } else if (lua_stringtonumber(L, key) == 0) {
    return false;
  }
  char text[SCALAR_BYTES];
  bool same = strcmp(format_scalar(L, -1, text), key) == 0;
  bool found = lua_rawget(L, table) != LUA_TNIL;
  lua_pop(L, 1);
  return same && found;
}

/* A reader of JSON would lose one of the keys 1 and "1". A table with such a collision has its keys
 * that are not strings written as "[1]", with more brackets than any of its strings starts with. */
static int count_key_brackets(lua_State *L, int table) {
  bool collides = false;
  size_t most = 0;
  for (lua_pushnil(L); lua_next(L, table); lua_pop(L, 1)) {
    if (lua_type(L, -2) != LUA_TSTRING) continue;
    const char *key = lua_tostring(L, -2);
    collides = collides || has_colliding_key(L, table, key);
    most = MAX(most, strspn(key, "["));
  }
  return collides ? (int)MIN(most, VALUE_MAX_BYTES) + 1 : 0;
}

/* `brackets` caches count_key_brackets for this table, and is -1 until a key needs it. */
static void write_key(struct encoder *encoder, int *brackets) {
  struct walk *walk = &encoder->walk;
  int type = lua_type(walk->L, -2);
  if (type == LUA_TSTRING) {
    write_string(encoder, -2);
    return;
  }
  if (type != LUA_TNUMBER && type != LUA_TBOOLEAN) walk_refuse_key(walk, -2);
  if (*brackets < 0) *brackets = count_key_brackets(walk->L, walk->levels[walk->depth - 1].table);
  char text[SCALAR_BYTES];
  g_string_append_c(walk->out, '"');
  for (int i = 0; i < *brackets; i++) g_string_append_c(walk->out, '[');
  g_string_append(walk->out, format_scalar(walk->L, -2, text));
  for (int i = 0; i < *brackets; i++) g_string_append_c(walk->out, ']');
  g_string_append_c(walk->out, '"');
}

static void write_object(struct encoder *encoder) {
  struct walk *walk = &encoder->walk;
  GString *out = walk->out;
  int brackets = -1;
  g_string_append_c(out, '{');
  while (walk_next_field(walk)) {
    size_t start = out->len;
    write_line_break(encoder, walk->depth);
    write_key(encoder, &brackets);
    size_t key_end = out->len - 1; /* Leaving out the quote sorts "a" before "a b". */
    g_string_append(out, encoder->pretty ? ": " : ":");
    write_value(encoder);
    g_string_append_c(out, ',');
    walk_note_field(walk, start, key_end);
  }
  walk_sort_fields(walk);
  write_closing(encoder, '}');
}

/* Writes the value on top of the stack, and pops it. */
static void write_value(struct encoder *encoder) {
  struct walk *walk = &encoder->walk;
  lua_State *L = walk->L;
  int type = lua_type(L, -1);
  count_bytes(encoder, 1);
  if (type == LUA_TSTRING) {
    write_string(encoder, -1);
  } else if (type == LUA_TNUMBER || type == LUA_TBOOLEAN) {
    char text[SCALAR_BYTES];
    bool quoted = type == LUA_TNUMBER && !isfinite(lua_tonumber(L, -1));
    if (quoted) g_string_append_c(walk->out, '"');
    g_string_append(walk->out, format_scalar(L, -1, text));
    if (quoted) g_string_append_c(walk->out, '"');
  } else if (type == LUA_TTABLE) {
    lua_Integer length = walk_enter(walk);
    if (length >= 0) {
      write_array(encoder, length);
    } else {
      write_object(encoder);
    }
    walk_leave(walk);
  } else if (type == LUA_TNIL || value_is_null(L, -1)) {
    g_string_append(walk->out, "null");
  } else {
    walk_refuse_value(walk, -1);
  }
  lua_pop(L, 1);
}

void json_encode(lua_State *L, int index, GString *out, bool pretty) {
  struct encoder encoder;
  encoder.pretty = pretty;
  encoder.counted_bytes = 0;
  walk_begin(&encoder.walk, L, out, "JSON");
  lua_pushvalue(L, index);
  write_value(&encoder);
  walk_end(&encoder.walk);
}
