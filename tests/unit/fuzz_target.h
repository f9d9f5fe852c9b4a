/* fuzz_target.h: one of tests/fuzz/NAME.lua, for libFuzzer and for the quick form alike.
 *
 * Such a file returns { seeds = { ... }, run = function(input) }. `run` gets any bytes, and raises
 * if a promise is broken; that a parser refuses its input is no fault. A slow target also has
 * `mutations`, a smaller number of inputs for the quick form.
 *
 * A target may require `parsers` (see fuzz_parsers.h), and keep files in `parsers.folder`. */
#pragma once

#include <glib.h>
#include <lua.h>

#include "base/bytes.h"

#define FUZZ_FOLDER "tests/fuzz"

/* Aborts if the file does not load. Close the result with lua_close. */
lua_State *fuzz_target_open(const char *file_name);
/* Of GBytes. */
GPtrArray *fuzz_target_seeds(lua_State *L);
guint fuzz_target_mutations(lua_State *L, guint usual);
/* Returns NULL, or the error, which lasts until the next call. */
const char *fuzz_target_run(lua_State *L, struct bytes input);
