/* Rules run on after a statement has failed, so they must bear what a poisoned store answers. */
#include <glib.h>
#include <glib/gstdio.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "core/queue.h"
#include "store/sql.h"

static void remove_folder(const char *folder) {
  g_autoptr(GDir) files = g_dir_open(folder, 0, NULL);
  for (const char *name; (name = g_dir_read_name(files)) != NULL;) {
    g_autofree char *path = g_build_filename(folder, name, NULL);
    g_remove(path);
  }
  g_rmdir(folder);
}

static void a_push_may_get_the_id_of_an_item_in_hand(void **state) {
  g_autofree char *folder = g_dir_make_tmp("luajobs-test-XXXXXX", NULL);
  g_autofree char *path = g_build_filename(folder, "jobs.db", NULL);
  struct log log = {0};
  struct error err;
  struct store *store = store_open(
      &(struct store_options){.location = path, .create = true, .scratch = true, .log = &log},
      &err);
  assert_non_null(store);
  struct span model = queue_model(store, "", "q");
  store_begin(store, STORE_WRITE);
  int64_t id = queue_push(store, &model, bytes_of("first"));
  assert_true(store_commit(store, &err));

  struct span span;
  store_begin(store, STORE_WRITE);
  assert_true(store_find_span(store, id, &span));
  error_set(&err, ERROR_STORE, "the disk is full");
  store_poison(store, &err);
  assert_int_equal(queue_push(store, &model, bytes_of("second")), id);
  store_remove_span(store, &span);
  assert_false(store_commit(store, &err));

  store_begin(store, STORE_READ);
  assert_true(store_find_span(store, id, &span));
  assert_true(bytes_equal(store_payload(store, &span, id), bytes_of("first")));
  store_close(store);
  remove_folder(folder);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(a_push_may_get_the_id_of_an_item_in_hand)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
