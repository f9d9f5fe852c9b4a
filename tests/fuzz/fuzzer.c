/* fuzzer.c: runs the target that $FUZZ_TARGET names under libFuzzer, and writes its seeds to the
 * folder $FUZZ_CORPUS. */
#include <stdint.h>

#include "fuzz_target.h"

/* libFuzzer hands its callback no context. */
static lua_State *target;

/* The compiler's coverage stops at the interpreter, so lines of Lua are counted here. */
__attribute__((used, section("__libfuzzer_extra_counters"))) static uint8_t lines[1 << 12];

static void count_line(lua_State *L, lua_Debug *place) {
  lua_getinfo(L, "S", place);
  lines[(place->srclen * 509 + (size_t)place->currentline) % sizeof lines]++;
}

int LLVMFuzzerInitialize(int *count, char ***arguments) {
  target = fuzz_target_open(g_getenv("FUZZ_TARGET"));
  lua_sethook(target, count_line, LUA_MASKLINE, 0);
  g_autoptr(GPtrArray) seeds = fuzz_target_seeds(target);
  for (guint i = 0; i < seeds->len; i++) {
    g_autofree char *path = g_strdup_printf("%s/seed-%u", g_getenv("FUZZ_CORPUS"), i);
    struct bytes seed = bytes_in(seeds->pdata[i]);
    g_file_set_contents(path, seed.data, (gssize)seed.size, NULL);
  }
  return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  const char *error = fuzz_target_run(target, (struct bytes){(const char *)data, size});
  if (error == NULL) return 0;
  g_printerr("%s\n", error);
  abort();
}
