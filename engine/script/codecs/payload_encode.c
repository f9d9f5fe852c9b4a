#include <cbor.h>
#include <math.h>

#include "script/codecs/payload.h"
#include "script/codecs/walk.h"

enum { MAX_HEAD_BYTES = 9 };

struct encoder {
  struct walk walk;
  bool canonical;
};

/* Makes room for a CBOR head (a type and a length) and `size` bytes, and returns where they go.
 * Writing in place saves a call into GLib for each value, so encode() must terminate the string. */
static inline unsigned char *reserve(struct walk *walk, size_t size) {
  GString *out = walk->out;
  size_t length = out->len;
  if (length - walk->start + size > walk->max_bytes) walk_refuse_size(walk);
  if (length + MAX_HEAD_BYTES + size >= out->allocated_len) {
    g_string_set_size(out, length + MAX_HEAD_BYTES + size);
    out->len = length;
  }
  return (unsigned char *)out->str + length;
}

static inline void write_string(struct walk *walk, int index) {
  size_t size;
  const char *text = lua_tolstring(walk->L, index, &size);
  unsigned char *to = reserve(walk, size);
  size_t head = cbor_encode_bytestring_start(size, to, MAX_HEAD_BYTES);
  memcpy(to + head, text, size);
  walk->out->len += head + size;
}

static size_t encode_number(lua_State *L, int index, unsigned char *to) {
  if (!lua_isinteger(L, index)) {
    double number = lua_tonumber(L, index);
    return cbor_encode_double(isnan(number) ? NAN : number, to, MAX_HEAD_BYTES);
  }
  lua_Integer integer = lua_tointeger(L, index);
  if (integer >= 0) return cbor_encode_uint((uint64_t)integer, to, MAX_HEAD_BYTES);
  return cbor_encode_negint(~(uint64_t)integer, to, MAX_HEAD_BYTES);
}

/* Writes what can be a key as well as a value, or returns false. */
static inline bool write_scalar(struct walk *walk, int index, int type) {
  if (type == LUA_TSTRING) {
    write_string(walk, index);
    return true;
  }
  if (type != LUA_TNUMBER && type != LUA_TBOOLEAN) return false;
  unsigned char *to = reserve(walk, 0);
  walk->out->len += type == LUA_TNUMBER
                        ? encode_number(walk->L, index, to)
                        : cbor_encode_bool(lua_toboolean(walk->L, index), to, MAX_HEAD_BYTES);
  return true;
}

static void write_value(struct encoder *encoder, int type);

/* Counting first would take a second pass, so the head is written last. One byte is kept for it,
 * which is enough for up to 23 fields. */
static void write_map(struct encoder *encoder) {
  struct walk *walk = &encoder->walk;
  GString *out = walk->out;
  size_t head_at = out->len++;
  size_t count = 0;
  for (; walk_next_field(walk); count++) {
    size_t start = out->len;
    if (!write_scalar(walk, -2, lua_type(walk->L, -2))) walk_refuse_key(walk, -2);
    size_t key_end = out->len;
    write_value(encoder, lua_type(walk->L, -1));
    if (encoder->canonical) walk_note_field(walk, start, key_end);
  }
  if (encoder->canonical) walk_sort_fields(walk);

  unsigned char head[MAX_HEAD_BYTES];
  size_t size = cbor_encode_map_start(count, head, sizeof head);
  out->str[head_at] = (char)head[0];
  if (size > 1) g_string_insert_len(out, (gssize)head_at + 1, (char *)head + 1, (gssize)size - 1);
}

/* Writes the value on top of the stack, and pops it. */
static void write_value(struct encoder *encoder, int type) {
  struct walk *walk = &encoder->walk;
  if (type == LUA_TTABLE) {
    unsigned char *to = reserve(walk, 0);
    lua_Integer length = walk_enter(walk);
    if (length >= 0) {
      walk->out->len += cbor_encode_array_start((size_t)length, to, MAX_HEAD_BYTES);
      for (lua_Integer i = 1; i <= length; i++) write_value(encoder, walk_element(walk, i));
    } else {
      write_map(encoder);
    }
    walk_leave(walk);
  } else if (!write_scalar(walk, -1, type)) {
    if (type != LUA_TNIL && !value_is_null(walk->L, -1)) walk_refuse_value(walk, -1);
    unsigned char *to = reserve(walk, 0);
    walk->out->len += type == LUA_TNIL && walk->depth == 0 ? cbor_encode_undef(to, MAX_HEAD_BYTES)
                                                           : cbor_encode_null(to, MAX_HEAD_BYTES);
  }
  lua_pop(walk->L, 1);
}

/* The caller has called walk_begin. */
static void encode(struct encoder *encoder, int index, bool canonical) {
  struct walk *walk = &encoder->walk;
  encoder->canonical = canonical;
  lua_pushvalue(walk->L, index);
  write_value(encoder, lua_type(walk->L, -1));
  if (walk->out->len - walk->start > walk->max_bytes) walk_refuse_size(walk);
  walk->out->str[walk->out->len] = '\0';
  walk_end(walk);
}

void payload_encode(lua_State *L, int index, GString *out) {
  struct encoder encoder;
  walk_begin(&encoder.walk, L, out, "a payload");
  encode(&encoder, index, false);
}

void payload_encode_canonical(lua_State *L, int index, GString *out) {
  struct encoder encoder;
  walk_begin(&encoder.walk, L, out, "a payload");
  encode(&encoder, index, true);
}

void payload_encode_large(lua_State *L, int index, GString *out, const char *what,
                          const char *root) {
  struct encoder encoder;
  walk_begin(&encoder.walk, L, out, what);
  encoder.walk.root = root;
  encoder.walk.max_bytes = VALUE_LARGE_BYTES;
  encode(&encoder, index, false);
}
