#include <assert.h>
#include <lauxlib.h>
#include <math.h>
#include <stdalign.h>
#include <stdint.h>
#include <yajl/yajl_parse.h>

#include "base/text.h"
#include "script/codecs/json.h"
#include "script/codecs/value.h"

enum { MAX_PENDING = 32, SPARE_STACK_SLOTS = 8, ARENA_BYTES = 6144, SHOWN_BYTES = 16 };

/* An array or object that has been opened and not yet closed. Its contents are pending on the Lua
 * stack, so that a small table is made once and at its final size. Growing a table key by key costs
 * more than parsing it. */
struct container {
  /* The table is at this stack index once it is made. Until then, the first pending value is. */
  int slot;
  int pending;
  int stored;
  bool is_object, is_made, has_null;
};

/* yajl allocates from `arena` and then from Lua's heap, so nothing has to be freed and an error may
 * unwind through it. */
struct decoder {
  lua_State *L;
  struct bytes text;
  struct json_place place;
  yajl_handle parser;
  bool is_flushing, is_complete;
  /* The newest block from Lua's heap is at this stack index. Each keeps the one before it alive. */
  int blocks;
  int depth;
  struct container containers[VALUE_MAX_DEPTH];
  size_t arena_used;
  alignas(size_t) char arena[ARENA_BYTES];
};

struct json_place json_place_after(struct json_place place, struct bytes text) {
  for (size_t i = 0; i < text.size; i++) {
    if (text.data[i] == '\n') {
      place.line++;
      place.column = 1;
    } else if ((text.data[i] & 0xC0) != 0x80) {
      place.column++;
    }
  }
  return place;
}

void json_refuse(lua_State *L, struct json_place place, const char *reason) {
  lua_pushfstring(L, "%s%sinvalid JSON at line %I, column %I: %s",
                  place.name != NULL ? place.name : "", place.name != NULL ? ": " : "", place.line,
                  place.column, reason);
  lua_error(L);
  g_assert_not_reached();
}

size_t json_byte_order_mark(struct bytes text) {
  return text.size >= 3 && memcmp(text.data, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
}

static _Noreturn void refuse(const struct decoder *decoder, size_t at, const char *reason) {
  struct bytes before = {decoder->text.data, MIN(at, decoder->text.size)};
  json_refuse(decoder->L, json_place_after(decoder->place, before), reason);
}

static size_t consumed(const struct decoder *decoder) {
  return decoder->is_flushing ? decoder->text.size : yajl_get_bytes_consumed(decoder->parser);
}

/* Most texts need no check of their UTF-8 or their escapes, and this finds that out eight bytes at
 * a time. It says no for a text that is shorter than that. */
static bool is_unescaped_ascii(struct bytes text) {
  if (text.size < sizeof(uint64_t)) return false;
  uint64_t word, bits;
  memcpy(&bits, text.data + text.size - sizeof word, sizeof word);
  for (size_t at = 0; at + sizeof word < text.size; at += sizeof word) {
    memcpy(&word, text.data + at, sizeof word);
    bits |= word;
  }
  return (bits & 0x8080808080808080) == 0 && memchr(text.data, '\\', text.size) == NULL;
}

/* yajl's own check lets overlong forms and encoded surrogates through. */
static void check_utf8(const struct decoder *decoder) {
  const char *end;
  if (g_utf8_validate_len(decoder->text.data, decoder->text.size, &end)) return;
  char reason[100];
  unsigned char byte = (unsigned char)*end;
  g_snprintf(reason, sizeof reason, "byte 0x%02X is not UTF-8 text%s; save it as UTF-8", byte,
             byte == 0 || byte >= 0xFE ? " (this may be UTF-16)" : "");
  refuse(decoder, (size_t)(end - decoder->text.data), reason);
}

/* Each block starts with its size, which reallocate() needs. */
static void *allocate(void *context, size_t size) {
  struct decoder *decoder = context;
  size_t total = (size / sizeof(size_t) + 2) * sizeof(size_t);
  size_t *block;
  if (total <= ARENA_BYTES - decoder->arena_used) {
    block = (size_t *)(decoder->arena + decoder->arena_used);
    decoder->arena_used += total;
  } else {
    block = lua_newuserdatauv(decoder->L, total, 1);
    lua_pushvalue(decoder->L, decoder->blocks);
    lua_setiuservalue(decoder->L, -2, 1);
    lua_replace(decoder->L, decoder->blocks);
  }
  *block = size;
  return block + 1;
}

static void *reallocate(void *decoder, void *old, size_t size) {
  void *block = allocate(decoder, size);
  if (old != NULL) memcpy(block, old, MIN(size, ((size_t *)old)[-1]));
  return block;
}

static void release(void *decoder, void *block) {}

/* Whether the escape of a surrogate is at that offset: \u, a D, one of `digits` and two more. */
static bool is_surrogate(struct bytes text, size_t at, const char *digits) {
  if (at + 6 > text.size) return false;
  const char *escape = text.data + at;
  return escape[0] == '\\' && escape[1] == 'u' && g_ascii_tolower(escape[2]) == 'd' &&
         strchr(digits, g_ascii_tolower(escape[3])) != NULL && g_ascii_isxdigit(escape[4]) &&
         g_ascii_isxdigit(escape[5]);
}

/* Returns the text with \uFFFD in place of each half of a surrogate pair that stands alone. Both
 * are six bytes long, so offsets still hold. yajl 2.1.0 would turn such a half into "?" and drop
 * the character after it, or make a character up. */
static const char *replace_lone_surrogates(struct decoder *decoder) {
  static const char replacement[] = {'F', 'F', 'F', 'D'};
  struct bytes text = decoder->text;
  char *copy = NULL;
  for (size_t at = 0; at < text.size; at++) {
    if (text.data[at] != '\\') continue;
    if (is_surrogate(text, at, "89ab") && is_surrogate(text, at + 6, "cdef")) {
      at += 6;
    } else if (is_surrogate(text, at, "89abcdef")) {
      if (copy == NULL) copy = memcpy(allocate(decoder, text.size), text.data, text.size);
      memcpy(copy + at + 2, replacement, sizeof replacement);
    }
    at++; /* The escaped character may be a backslash, which starts no escape. */
  }
  return copy != NULL ? copy : text.data;
}

static void flush_pending(lua_State *L, struct container *container) {
  int pending = container->pending;
  if (!container->is_made) {
    lua_createtable(L, container->is_object ? 0 : pending, container->is_object ? pending / 2 : 0);
    lua_insert(L, container->slot);
    if (!container->is_object) value_mark_array(L, container->slot);
    container->is_made = true;
  }
  if (container->is_object) {
    for (int key = container->slot + 1; key < container->slot + pending; key += 2) {
      lua_pushvalue(L, key);
      if (container->has_null && value_is_null(L, key + 1)) {
        value_set_null_field(L, container->slot);
      } else {
        lua_pushvalue(L, key + 1);
        lua_rawset(L, container->slot);
      }
    }
    lua_settop(L, container->slot);
  } else {
    for (int i = pending; i > 0; i--) lua_rawseti(L, container->slot, container->stored + i);
  }
  container->stored += pending;
  container->pending = 0;
}

static_assert(MAX_PENDING % 2 == 0, "a key and its value must be stored together");

/* Adds the key or value on top of the stack to the innermost container. */
static inline int add_value(struct decoder *decoder) {
  if (decoder->depth == 0) {
    decoder->is_complete = true;
  } else {
    struct container *container = &decoder->containers[decoder->depth - 1];
    if (++container->pending == MAX_PENDING) flush_pending(decoder->L, container);
  }
  return true;
}

static int on_null(void *context) {
  struct decoder *decoder = context;
  value_push_null(decoder->L);
  if (decoder->depth > 0) decoder->containers[decoder->depth - 1].has_null = true;
  return add_value(decoder);
}

static int on_boolean(void *context, int truth) {
  struct decoder *decoder = context;
  lua_pushboolean(decoder->L, truth);
  return add_value(decoder);
}

static int on_string(void *context, const unsigned char *text, size_t size) {
  struct decoder *decoder = context;
  lua_pushlstring(decoder->L, (const char *)text, size);
  return add_value(decoder);
}

static void push_float(struct decoder *decoder, const char *digits, size_t size) {
  char small[64];
  char *text = size < sizeof small ? small : allocate(decoder, size + 1);
  memcpy(text, digits, size);
  text[size] = '\0';
  double number = g_ascii_strtod(text, NULL);
  if (isinf(number)) refuse(decoder, consumed(decoder) - size, "this number is too large");
  lua_pushnumber(decoder->L, number);
}

/* Numbers are converted here, because yajl refuses the smallest 64-bit integer. */
static int on_number(void *context, const char *digits, size_t size) {
  struct decoder *decoder = context;
  bool negative = digits[0] == '-', overflow = false;
  lua_Integer integer = 0;
  for (size_t i = negative; i < size; i++) {
    int digit = digits[i] - '0';
    if (digit < 0 || digit > 9) {
      push_float(decoder, digits, size);
      return add_value(decoder);
    }
    overflow |= __builtin_mul_overflow(integer, 10, &integer);
    overflow |= __builtin_add_overflow(integer, negative ? -digit : digit, &integer);
  }
  if (overflow) {
    lua_pushlstring(decoder->L, digits, size); /* A float would lose some of the digits. */
  } else {
    lua_pushinteger(decoder->L, integer);
  }
  return add_value(decoder);
}

static int open_container(struct decoder *decoder, bool is_object) {
  lua_State *L = decoder->L;
  if (decoder->depth == VALUE_MAX_DEPTH) {
    refuse(decoder, consumed(decoder) - 1,
           lua_pushfstring(L, "it is nested deeper than the limit of %d levels", VALUE_MAX_DEPTH));
  }
  luaL_checkstack(L, MAX_PENDING + SPARE_STACK_SLOTS, NULL);
  decoder->containers[decoder->depth++] =
      (struct container){.slot = lua_gettop(L) + 1, .is_object = is_object};
  return true;
}

static int on_object(void *decoder) {
  return open_container(decoder, true);
}

static int on_array(void *decoder) {
  return open_container(decoder, false);
}

static int on_close(void *context) {
  struct decoder *decoder = context;
  assert(decoder->depth > 0);
  flush_pending(decoder->L, &decoder->containers[--decoder->depth]);
  return add_value(decoder);
}

static const yajl_callbacks callbacks = {
    .yajl_null = on_null,
    .yajl_boolean = on_boolean,
    .yajl_number = on_number,
    .yajl_string = on_string,
    .yajl_start_map = on_object,
    .yajl_map_key = on_string,
    .yajl_end_map = on_close,
    .yajl_start_array = on_array,
    .yajl_end_array = on_close,
};

/* yajl's words for the commonest mistakes say little, or speak of its own options. */
static const char *reword(const char *message) {
  static const char *const rewordings[][2] = {
      {"invalid char in", "unexpected character"},
      {"invalid string in", "expected true, false or null"},
      {"unallowed token", "expected a value"},
      {"invalid object key", "expected a key in double quotes, or else no comma before this"},
      {"probable comment", "JSON cannot have comments"},
  };
  const char *colon = strstr(message, ": "); /* It ends a prefix such as "parse error". */
  if (colon != NULL) message = colon + 2;
  for (size_t i = 0; i < G_N_ELEMENTS(rewordings); i++) {
    if (g_str_has_prefix(message, rewordings[i][0])) return rewordings[i][1];
  }
  return message;
}

/* Raises an error that shows the text at that offset. */
static _Noreturn void refuse_near(const struct decoder *decoder, size_t at, const char *reason) {
  check_utf8(decoder); /* UTF-16 without a byte-order mark has passed for ASCII so far. */
  const char *text = decoder->text.data;
  while (at > 0 && (text[at] & 0xC0) == 0x80) at--;
  size_t end = at;
  while (end < decoder->text.size && end - at < SHOWN_BYTES) {
    end += (size_t)g_utf8_skip[(unsigned char)text[end]];
  }
  GString *shown = g_string_new(NULL);
  text_append_json(shown, (struct bytes){text + at, end - at});
  char message[400];
  g_snprintf(message, sizeof message, "%s, near %s", reason, shown->str);
  g_string_free(shown, true);
  refuse(decoder, at, message);
}

static void parse(struct decoder *decoder) {
  struct bytes text = decoder->text;
  if (!is_unescaped_ascii(text)) {
    check_utf8(decoder);
    text.data = replace_lone_surrogates(decoder);
  }
  yajl_alloc_funcs memory = {allocate, reallocate, release, decoder};
  yajl_handle parser = decoder->parser = yajl_alloc(&callbacks, &memory, decoder);
  yajl_config(parser, yajl_dont_validate_strings, true);
  /* yajl overlooks an unfinished string after the value, so what follows is checked below. */
  yajl_config(parser, yajl_allow_trailing_garbage, true);

  yajl_status status = yajl_parse(parser, (const unsigned char *)text.data, text.size);
  if (status == yajl_status_ok && !decoder->is_complete) {
    decoder->is_flushing = true; /* Only the end of the text ends a bare number. */
    status = yajl_complete_parse(parser);
  }
  if (status != yajl_status_ok) {
    if (decoder->is_flushing) refuse(decoder, text.size, "it ends before the value does");
    char *message = g_strchomp((char *)yajl_get_error(parser, false, NULL, 0));
    if (g_str_has_suffix(message, ".")) message[strlen(message) - 1] = '\0';
    refuse_near(decoder, MAX(consumed(decoder), 1) - 1, reword(message));
  }
  assert(decoder->is_complete && decoder->depth == 0);
  for (size_t at = consumed(decoder); at < text.size; at++) {
    if (json_is_space(text.data[at])) continue;
    refuse_near(decoder, at,
                at > 0 && text.data[at - 1] == '\r'
                    ? "more follows a carriage return; a line must end with a line feed"
                    : "more follows the end of the value");
  }
}

void json_decode_at(lua_State *L, struct bytes text, struct json_place place) {
  size_t mark = json_byte_order_mark(text);
  struct decoder decoder; /* It is set field by field, since clearing its arrays is slow. */
  decoder.L = L;
  decoder.text = (struct bytes){text.data != NULL ? text.data + mark : "", text.size - mark};
  decoder.place = place;
  decoder.is_flushing = decoder.is_complete = false;
  decoder.depth = 0;
  decoder.arena_used = 0;

  luaL_checkstack(L, SPARE_STACK_SLOTS, NULL);
  if (text.size > VALUE_MAX_BYTES) {
    refuse(&decoder, 0, lua_pushfstring(L, "it is larger than the limit of %d MiB", VALUE_MAX_MIB));
  }
  lua_pushnil(L);
  decoder.blocks = lua_gettop(L);
  parse(&decoder);
  lua_replace(L, decoder.blocks);
}

void json_decode(lua_State *L, struct bytes text) {
  json_decode_at(L, text, (struct json_place){.line = 1, .column = 1});
}
