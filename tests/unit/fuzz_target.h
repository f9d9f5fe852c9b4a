/* fuzz_target.h: one of tests/fuzz/NAME.lua, for libFuzzer and for the quick form alike.
 *
 * Such a file returns { seeds = { ... }, run = function(input) }. `run` gets any bytes, and raises
 * if a promise is broken; that a parser refuses its input is no fault. */
#pragma once

#include <glib.h>
#include <lua.h>

#include "base/bytes.h"

#define FUZZ_FOLDER "tests/fuzz"

/* Aborts if the file does not load. Close the result with lua_close. */
lua_State *fuzz_target_open(const char *file_name);
/* Of GBytes. */
GPtrArray *fuzz_target_seeds(lua_State *L);
/* Returns NULL, or the error, which lasts until the next call. */
const char *fuzz_target_run(lua_State *L, struct bytes input);
