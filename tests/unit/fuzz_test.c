/* The quick form of `./dev fuzz`: each target gets its seeds, and seeded mutations of them. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "fuzz_target.h"

#define MUTATIONS 3000

static int below(GRand *random, size_t limit) {
  return g_rand_int_range(random, 0, (int)limit);
}

static struct bytes any_of(GRand *random, const GPtrArray *seeds) {
  return bytes_in(seeds->pdata[below(random, seeds->len)]);
}

/* Replaces a short stretch with a random byte, or with a piece of some seed. */
static void mutate(GString *input, GRand *random, const GPtrArray *seeds) {
  int at = below(random, input->len + 1);
  g_string_erase(input, at, below(random, MIN(input->len - at, 3) + 1));
  if (g_rand_boolean(random)) {
    g_string_insert_c(input, at, (char)below(random, 256));
    return;
  }
  struct bytes other = any_of(random, seeds);
  int from = below(random, other.size + 1);
  g_string_insert_len(input, at, other.data + from, below(random, MIN(other.size - from, 8) + 1));
}

static void keeps_its_promises(void **file_name) {
  lua_State *L = fuzz_target_open(*file_name);
  g_autoptr(GPtrArray) seeds = fuzz_target_seeds(L);
  g_autoptr(GRand) random = g_rand_new_with_seed(1);
  g_autoptr(GString) input = g_string_new(NULL);
  guint count = seeds->len + fuzz_target_mutations(L, MUTATIONS);
  for (guint i = 0; i < count; i++) {
    struct bytes seed = bytes_in(seeds->pdata[i % seeds->len]);
    g_string_append_len(g_string_truncate(input, 0), seed.data, (gssize)seed.size);
    for (int n = i < seeds->len ? 0 : 1 + below(random, 3); n > 0; n--)
      mutate(input, random, seeds);
    const char *error = fuzz_target_run(L, (struct bytes){input->str, input->len});
    if (error != NULL) fail_msg("%s, on \"%s\"", error, g_strescape(input->str, NULL));
  }
  lua_close(L);
}

int main(void) {
  g_autoptr(GDir) folder = g_dir_open(FUZZ_FOLDER, 0, NULL);
  g_autoptr(GStringChunk) names = g_string_chunk_new(256);
  g_autoptr(GArray) tests = g_array_new(false, false, sizeof(struct CMUnitTest));
  for (const char *name; (name = g_dir_read_name(folder)) != NULL;) {
    if (!g_str_has_suffix(name, ".lua")) continue;
    char *kept = g_string_chunk_insert(names, name);
    struct CMUnitTest test = {kept, keeps_its_promises, .initial_state = kept};
    g_array_append_val(tests, test);
  }
  return _cmocka_run_group_tests("fuzz", (void *)tests->data, tests->len, NULL, NULL);
}
