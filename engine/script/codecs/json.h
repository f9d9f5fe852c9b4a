/* json.h: converts between Lua values and JSON, which commands, files, HTTP and logs use.
 * value.h has the limits, and says how arrays and nulls look in Lua. */
#pragma once

#include <glib.h>
#include <lua.h>

#include "base/bytes.h"

/* Appends the value at `index` as valid JSON with sorted keys, and runs no Lua code. What JSON
 * lacks is written as a string: "NaN", "Infinity", "-Infinity", keys of other types, and \xNN for a
 * byte that is not UTF-8. Raises as payload_encode does. The size limit counts the value and not
 * its escapes, so that a payload that was stored can be shown. */
void json_encode(lua_State *L, int index, GString *out, bool pretty);

/* Pushes one value, or raises an error with the line and column. An integer that does not fit 64
 * bits becomes a string of its digits, and half of a surrogate pair becomes U+FFFD. Text that is
 * not UTF-8 and a float that is out of range are errors. */
void json_decode(lua_State *L, struct bytes text);

/* A place in a text. Lines and columns start at 1, and columns count characters. */
struct json_place {
  const char *name; /* This is the file's name, or NULL. */
  lua_Integer line, column;
};

/* Decodes a part of a longer text, which starts at `place`. */
void json_decode_at(lua_State *L, struct bytes text, struct json_place place);
/* Returns the place after `text`, which starts at `place`. */
struct json_place json_place_after(struct json_place place, struct bytes text);
/* Raises the error that the decoder would raise for a fault there. */
_Noreturn void json_refuse(lua_State *L, struct json_place place, const char *reason);
/* Returns the size of the byte-order mark that the text starts with, or 0. */
size_t json_byte_order_mark(struct bytes text);

/* These are the characters that yajl skips. It adds the last two to those of RFC 8259. */
static inline bool json_is_space(char c) {
  return c == ' ' || c == '\n' || c == '\r' || c == '\t' || c == '\v' || c == '\f';
}
