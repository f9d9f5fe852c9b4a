/* payload.h: Lua values as the store keeps them, in CBOR (RFC 8949).
 *
 * Strings are byte strings, floats are doubles, jobs.null and null fields are null, and a payload
 * of nil is undefined. value.h has the limits, and says how arrays and nulls look in Lua. */
#pragma once

#include <glib.h>
#include <lua.h>

#include "base/bytes.h"

/* Appends the value at `index`, and runs no Lua code. Raises an error that names the path to what
 * a payload cannot hold, and then leaves `out` as it was. */
void payload_encode(lua_State *L, int index, GString *out);
/* Does the same, and gives equal tables equal bytes in any order of keys. 1 and 1.0 differ. */
void payload_encode_canonical(lua_State *L, int index, GString *out);
/* Works as payload_encode does, up to VALUE_LARGE_BYTES. An error calls the value `what`, and its
 * path starts with `root`. */
void payload_encode_large(lua_State *L, int index, GString *out, const char *what,
                          const char *root);

/* Pushes one value, or raises if the bytes are damaged. A whole payload may also be JSON text, as
 * a byte string under tag 262. Finalizers may run meanwhile, and must not free the bytes. */
void payload_decode(lua_State *L, struct bytes payload);
