/* items_test.c: whatever is added to the store comes back as it was, through savepoints too. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <glib/gstdio.h>

#include "base/clock.h"
#include "store/items.h"
#include "store/queues.h"

#define STEPS 20000
#define SEED 7

static const char *const queues[] = {"a", "b", "c"};
static char text[6000];

struct scratch {
  char *folder;
  struct store *store;
};

static int open_store(void **state) {
  static const struct log log = {.level = LOG_ERROR};
  struct scratch *scratch = *state = g_new(struct scratch, 1);
  scratch->folder = g_dir_make_tmp("luajobs-items-XXXXXX", NULL);
  g_autofree char *path = g_build_filename(scratch->folder, "jobs.db", NULL);
  struct store_options options = {path, .create = true, .scratch = true, .patience_us = NEVER,
                                  .log = &log};
  scratch->store = store_open(&options, &(struct error){0});
  return scratch->store == NULL;
}

static int remove_store(void **state) {
  struct scratch *scratch = *state;
  store_close(scratch->store);
  g_autoptr(GDir) folder = g_dir_open(scratch->folder, 0, NULL);
  for (const char *name; (name = g_dir_read_name(folder)) != NULL;) {
    g_autofree char *path = g_build_filename(scratch->folder, name, NULL);
    g_remove(path);
  }
  g_rmdir(scratch->folder);
  g_free(scratch->folder);
  g_free(scratch);
  return 0;
}

static struct bytes some_text(GRand *random, int longest) {
  return bytes_or_none(text + g_rand_int_range(random, 0, 9), g_rand_int_range(random, 0, longest));
}

static struct item random_item(GRand *random, int64_t id) {
  static const enum item_state states[] = {ITEM_READY, ITEM_READY, ITEM_DELAYED, ITEM_RUNNING};
  static const int64_t priorities[] = {0, 0, 1, INT64_MIN / 2, INT64_MAX / 2};
  struct bytes payload = some_text(random, g_rand_int_range(random, 0, 200) == 0 ? 5900 : 90);
  return (struct item){
      .id = id,
      .priority = priorities[g_rand_int_range(random, 0, G_N_ELEMENTS(priorities))],
      .created_us = g_rand_int(random),
      .due_us = g_rand_int(random),
      .owner = 1,
      .attempts = g_rand_int_range(random, 0, 2),
      .key = some_text(random, 3),
      .payload = {text, payload.size + 1},
      .queue = queues[g_rand_int_range(random, 0, G_N_ELEMENTS(queues))],
      .state = states[g_rand_int_range(random, 0, G_N_ELEMENTS(states))],
  };
}

/* Adds items inside savepoints, some of which it undoes. It returns those that should be there. */
static GArray *add_at_random(struct store *store) {
  g_autoptr(GRand) random = g_rand_new_with_seed(SEED);
  GArray *expected = g_array_new(false, false, sizeof(struct item));
  guint marks[4];
  guint depth = 0;
  for (int step = 0; step < STEPS; step++) {
    int choice = g_rand_int_range(random, 0, 300);
    if (choice < 6 && depth < G_N_ELEMENTS(marks)) {
      marks[depth++] = expected->len;
      store_open_savepoint(store);
    } else if (choice < 11 && depth > 0) {
      depth--;
      store_keep_savepoint(store);
    } else if (choice < 14 && depth > 0) {
      g_array_set_size(expected, marks[--depth]);
      store_undo_savepoint(store);
    } else if (choice == 14) {
      store_get_queue(store, "a", &(struct queue_row){0}); /* A read writes the buffer out. */
    } else {
      struct item item = random_item(random, store_new_id(store));
      g_array_append_val(expected, item);
      store_add_item(store, &item);
    }
  }
  while (depth-- > 0) store_keep_savepoint(store);
  return expected;
}

static void assert_same(struct store *store, struct selection *found, struct item *item,
                        const struct item *expected) {
  assert_non_null(item);
  assert_int_equal(item->id, expected->id);
  assert_int_equal(item->state, expected->state);
  assert_int_equal(item->priority, expected->priority);
  assert_int_equal(item->created_us, expected->created_us);
  assert_int_equal(item->due_us, expected->due_us);
  assert_int_equal(item->attempts, expected->attempts);
  assert_string_equal(item->queue, expected->queue);
  assert_true(bytes_equal(item->key, expected->key));
  assert_true(bytes_equal(store_payload(store, found, item), expected->payload));
}

static void items_come_back_by_id_and_by_queue(void **state) {
  struct store *store = ((struct scratch *)*state)->store;
  for (size_t i = 0; i < sizeof text; i++) text[i] = (char)('a' + i % 23);
  store_begin(store, STORE_WRITE);
  g_autoptr(GArray) expected = add_at_random(store);
  assert_true(store_commit(store, &(struct error){0}));
  assert_true(store_verify(store, &(struct error){0}));

  store_begin(store, STORE_READ);
  g_autoptr(Selection) found = selection_new();
  for (guint i = 0; i < expected->len; i += 37) {
    const struct item *item = &g_array_index(expected, struct item, i);
    assert_same(store, found, store_select_id(store, item->id, found), item);
  }
  guint next = 0;
  for (int64_t after = 0; store_select_queue(store, "b", LIVE_STATES, after, 100, found);) {
    for (guint i = 0; i < found->items->len; i++) {
      while (!item_is_of(&g_array_index(expected, struct item, next), "b")) next++;
      assert_same(store, found, SELECTED(found, i), &g_array_index(expected, struct item, next++));
      after = SELECTED(found, i)->id;
    }
  }
  for (; next < expected->len; next++) {
    assert_false(item_is_of(&g_array_index(expected, struct item, next), "b"));
  }
  assert_true(store_commit(store, &(struct error){0}));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test_setup_teardown(items_come_back_by_id_and_by_queue, open_store, remove_store),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
