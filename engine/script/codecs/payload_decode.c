#include <cbor.h>
#include <lauxlib.h>
#include <math.h>

#include "script/codecs/json.h"
#include "script/codecs/payload.h"
#include "script/codecs/value.h"

enum { TAG_EMBEDDED_JSON = 262, STACK_SLOTS_PER_LEVEL = 6 };

enum token {
  TOKEN_UNSUPPORTED,
  TOKEN_PUSHED, /* A boolean, number or string is now on the stack. */
  TOKEN_NAN,    /* NaN is on the stack too, but it cannot be a key. */
  TOKEN_NULL,
  TOKEN_UNDEFINED,
  TOKEN_ARRAY,
  TOKEN_MAP,
  TOKEN_TAG,
};

/* libcbor's streaming decoder holds no memory, so an error may unwind through it. */
struct decoder {
  lua_State *L;
  struct bytes payload;
  size_t at;
  /* Each value takes a byte, so all tables together cannot announce more than the payload's size.
   * Holding them to that keeps nested false lengths from multiplying what is allocated. */
  size_t values_left;
  enum token token;
  uint64_t argument; /* This is a table's length or a tag's number. */
};

static _Noreturn void refuse(const struct decoder *decoder, const char *reason) {
  lua_pushfstring(decoder->L, "the payload is damaged near byte %I: %s", (lua_Integer)decoder->at,
                  reason);
  lua_error(decoder->L);
  g_assert_not_reached();
}

static void set_token(struct decoder *decoder, enum token token, uint64_t argument) {
  decoder->token = token;
  decoder->argument = argument;
}

static void on_integer(struct decoder *decoder, uint64_t magnitude, bool negative) {
  if (magnitude > LUA_MAXINTEGER) refuse(decoder, "an integer does not fit 64 bits");
  lua_pushinteger(decoder->L, negative ? -1 - (lua_Integer)magnitude : (lua_Integer)magnitude);
  decoder->token = TOKEN_PUSHED;
}

#define INTEGER_CALLBACKS(bits)                                          \
  static void on_uint##bits(void *decoder, uint##bits##_t magnitude) {   \
    on_integer(decoder, magnitude, false);                               \
  }                                                                      \
  static void on_negint##bits(void *decoder, uint##bits##_t magnitude) { \
    on_integer(decoder, magnitude, true);                                \
  }
INTEGER_CALLBACKS(8)
INTEGER_CALLBACKS(16)
INTEGER_CALLBACKS(32)
INTEGER_CALLBACKS(64)

static void on_double(void *context, double number) {
  struct decoder *decoder = context;
  lua_pushnumber(decoder->L, number);
  decoder->token = isnan(number) ? TOKEN_NAN : TOKEN_PUSHED;
}

static void on_float(void *decoder, float number) {
  on_double(decoder, number);
}

static void on_boolean(void *context, bool truth) {
  struct decoder *decoder = context;
  lua_pushboolean(decoder->L, truth);
  decoder->token = TOKEN_PUSHED;
}

static void on_string(void *context, cbor_data text, size_t size) {
  struct decoder *decoder = context;
  lua_pushlstring(decoder->L, (const char *)text, size);
  decoder->token = TOKEN_PUSHED;
}

static void on_null(void *decoder) {
  set_token(decoder, TOKEN_NULL, 0);
}

static void on_undefined(void *decoder) {
  set_token(decoder, TOKEN_UNDEFINED, 0);
}

static void on_array(void *decoder, size_t length) {
  set_token(decoder, TOKEN_ARRAY, length);
}

static void on_map(void *decoder, size_t length) {
  set_token(decoder, TOKEN_MAP, length);
}

static void on_tag(void *decoder, uint64_t tag) {
  set_token(decoder, TOKEN_TAG, tag);
}

static void on_indefinite(void *decoder) {
  set_token(decoder, TOKEN_UNSUPPORTED, 0);
}

static const struct cbor_callbacks callbacks = {
    .uint8 = on_uint8,
    .uint16 = on_uint16,
    .uint32 = on_uint32,
    .uint64 = on_uint64,
    .negint8 = on_negint8,
    .negint16 = on_negint16,
    .negint32 = on_negint32,
    .negint64 = on_negint64,
    .float2 = on_float,
    .float4 = on_float,
    .float8 = on_double,
    .boolean = on_boolean,
    .byte_string = on_string,
    .string = on_string,
    .null = on_null,
    .undefined = on_undefined,
    .array_start = on_array,
    .map_start = on_map,
    .tag = on_tag,
    .byte_string_start = on_indefinite,
    .string_start = on_indefinite,
    .indef_array_start = on_indefinite,
    .indef_map_start = on_indefinite,
    .indef_break = on_indefinite,
};

static inline enum token read_token(struct decoder *decoder) {
  size_t left = decoder->payload.size - decoder->at;
  if (left == 0) refuse(decoder, "it ends too soon");
  struct cbor_decoder_result result =
      cbor_stream_decode((cbor_data)decoder->payload.data + decoder->at, left, &callbacks, decoder);
  if (result.status != CBOR_DECODER_FINISHED) {
    refuse(decoder, result.status == CBOR_DECODER_NEDATA ? "it ends too soon" : "it is not CBOR");
  }
  decoder->at += result.read;
  return decoder->token;
}

static void push_value(struct decoder *decoder, enum token token, int depth);

/* Returns the length of the table whose head was just read. */
static int enter_table(struct decoder *decoder, int depth, size_t values_each) {
  if (depth == VALUE_MAX_DEPTH) refuse(decoder, "it is nested too deeply");
  if (decoder->argument > decoder->values_left / values_each) refuse(decoder, "it ends too soon");
  decoder->values_left -= decoder->argument * values_each;
  luaL_checkstack(decoder->L, STACK_SLOTS_PER_LEVEL, NULL);
  return (int)decoder->argument;
}

static void push_array(struct decoder *decoder, int depth) {
  lua_State *L = decoder->L;
  int length = enter_table(decoder, depth, 1);
  lua_createtable(L, length, 0);
  value_mark_array(L, lua_gettop(L));
  for (int i = 1; i <= length; i++) {
    push_value(decoder, read_token(decoder), depth + 1);
    lua_rawseti(L, -2, i);
  }
}

static void push_map(struct decoder *decoder, int depth) {
  lua_State *L = decoder->L;
  int length = enter_table(decoder, depth, 2);
  lua_createtable(L, 0, length);
  for (int i = 0; i < length; i++) {
    if (read_token(decoder) != TOKEN_PUSHED) refuse(decoder, "a table cannot have such a key");
    enum token token = read_token(decoder);
    if (token == TOKEN_NULL) {
      value_set_null_field(L, lua_gettop(L) - 1);
    } else {
      if (token != TOKEN_PUSHED) push_value(decoder, token, depth + 1);
      lua_rawset(L, -3);
    }
  }
}

/* Completes the value that the token begins. */
static void push_value(struct decoder *decoder, enum token token, int depth) {
  if (token == TOKEN_MAP) {
    push_map(decoder, depth);
  } else if (token == TOKEN_ARRAY) {
    push_array(decoder, depth);
  } else if (token == TOKEN_NULL) {
    value_push_null(decoder->L);
  } else if (token == TOKEN_UNDEFINED && depth == 0) {
    lua_pushnil(decoder->L);
  } else if (token != TOKEN_PUSHED && token != TOKEN_NAN) {
    refuse(decoder, "it holds a kind of CBOR that payloads do not use");
  }
}

void payload_decode(lua_State *L, struct bytes payload) {
  struct decoder decoder = {.L = L, .payload = payload, .values_left = payload.size};
  luaL_checkstack(L, STACK_SLOTS_PER_LEVEL, NULL);
  if (payload.size > VALUE_LARGE_BYTES) refuse(&decoder, "it is larger than a payload can be");
  enum token token = read_token(&decoder);
  if (token == TOKEN_TAG && decoder.argument == TAG_EMBEDDED_JSON) {
    if (read_token(&decoder) != TOKEN_PUSHED || lua_type(L, -1) != LUA_TSTRING) {
      refuse(&decoder, "its embedded JSON is not a string");
    }
    struct bytes text;
    text.data = lua_tolstring(L, -1, &text.size);
    json_decode(L, text);
    lua_remove(L, -2);
  } else {
    push_value(&decoder, token, 0);
  }
  if (decoder.at != payload.size) refuse(&decoder, "more follows its end");
}
