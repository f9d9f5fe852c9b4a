#include "store/read_ahead.h"

#include <assert.h>

#define MOST_PREDICTED 8
#define MOST_GUESSES 4096
#define LONGEST_GUESS 1024 /* A read with more bytes of arguments than this will not recur. */
/* A guess that has often been right survives this many misses, as when a rare duty interferes. */
#define MOST_CONFIDENCE 2
/* Gathering stops after so many passes, since it saves nothing if each read needs the answer to the
 * one before. */
#define MOST_PASSES 8

/* A copy of a statement and its arguments. */
struct read {
  struct engine_statement statement;
  GBytes *key; /* Equal reads have equal keys. The arguments' bytes are inside it. */
  Given given;
  struct cursor *answer;
  int confidence; /* For a guess: how often it has recurred. */
};

/* A read that was sent on a guess. */
struct prediction {
  GBytes *key;
  struct cursor *answer;
};

struct read_ahead {
  struct store *store;
  const struct driver *driver;

  unsigned routine;
  /* This is a hash of the routine, and of the statements since its start or its last write. */
  guint path;
  GHashTable *guesses; /* The read that is expected next, by path. */
  struct prediction predictions[MOST_PREDICTED + 1];
  size_t next_prediction, prediction_count;
  struct read *hint; /* It takes the place of any guess with the same SQL. */

  GHashTable *gathered; /* The reads by their keys. It is NULL outside store_gather. */
  GPtrArray *missing;   /* Those that have no answer yet. It is NULL in the last possible pass. */
};

/* Appends the value to a key. Unless `copy` is NULL, the key must never have to grow. */
static void append_value(GString *key, const struct value *value, struct value *copy) {
  bool has_bytes = value_has_bytes(*value);
  int64_t number = !has_bytes                  ? value->integer
                   : value->bytes.data != NULL ? (int64_t)value->bytes.size
                                               : -1;
  g_string_append_len(key, (const char *)&number, sizeof number);
  if (copy != NULL) *copy = *value;
  if (!has_bytes || number < 0) return;
  if (copy != NULL) copy->bytes.data = key->str + key->len;
  g_string_append_len(key, value->bytes.data, number);
}

/* Writes the key, and the arguments of `copy` unless that is NULL. Returns how many there are. */
static size_t write_key(GString *key, struct engine_statement statement, struct read *copy) {
  g_string_append_len(key, (const char *)&statement.sql, sizeof statement.sql);
  size_t count = 0;
  for (; statement.arguments[count].name != NULL; count++) {
    const struct argument *from = &statement.arguments[count];
    struct argument *to =
        copy != NULL ? (struct argument *)&copy->statement.arguments[count] : NULL;
    if (to != NULL) to->name = from->name;
    if (from->value.type != VALUE_GIVEN) {
      append_value(key, &from->value, to != NULL ? &to->value : NULL);
      continue;
    }
    const Given *given = from->value.given;
    size_t values = given->rows * given->columns;
    if (to != NULL) {
      copy->given = (Given){given->columns, given->rows, given->rows, g_new(struct value, values)};
      to->value = (struct value){VALUE_GIVEN, .given = &copy->given};
    }
    for (size_t i = 0; i < values; i++) {
      append_value(key, &given->values[i], to != NULL ? &copy->given.values[i] : NULL);
    }
  }
  return count;
}

static struct read *read_new(struct engine_statement statement) {
  g_autoptr(GString) trial = g_string_new(NULL);
  size_t count = write_key(trial, statement, NULL);
  struct read *read = g_new0(struct read, 1);
  read->statement = (struct engine_statement){statement.sql, g_new0(struct argument, count + 1)};
  GString *key = g_string_sized_new(trial->len + 1);
  write_key(key, statement, read);
  read->key = g_string_free_to_bytes(key);
  return read;
}

static void read_free(void *pointer) {
  struct read *read = pointer;
  given_clear(&read->given);
  g_bytes_unref(read->key);
  g_free((void *)read->statement.arguments);
  g_free(read);
}

struct read_ahead *read_ahead_new(struct store *store) {
  struct read_ahead *ahead = g_new(struct read_ahead, 1);
  *ahead = (struct read_ahead){store, store->connection->driver,
                               .guesses = g_hash_table_new_full(NULL, NULL, NULL, read_free)};
  return ahead;
}

void read_ahead_free(struct read_ahead *ahead) {
  assert(ahead->prediction_count == 0 && ahead->gathered == NULL);
  g_clear_pointer(&ahead->hint, read_free);
  g_hash_table_unref(ahead->guesses);
  g_free(ahead);
}

static bool send_all(struct read_ahead *ahead, const struct engine_statement *statements,
                     size_t count, struct cursor **answers) {
  struct store *store = ahead->store;
  store->is_poisoned =
      !ahead->driver->start_all(store->connection, statements, count, answers, &store->poison);
  return !store->is_poisoned;
}

/* Prediction. */

static guint extend_path(guint path, const char *sql) {
  return (path ^ GPOINTER_TO_UINT(sql)) * 16777619U;
}

static struct read *guess_at(const struct read_ahead *ahead, guint path) {
  return g_hash_table_lookup(ahead->guesses, GUINT_TO_POINTER(path));
}

static void drop_predictions(struct read_ahead *ahead) {
  for (size_t i = 0; i < ahead->prediction_count; i++) {
    if (i >= ahead->next_prediction) ahead->driver->finish(ahead->predictions[i].answer);
    g_bytes_unref(ahead->predictions[i].key);
  }
  ahead->next_prediction = ahead->prediction_count = 0;
}

/* Moves along the path, and corrects the guess for the place that it leaves. */
static void learn(struct read_ahead *ahead, struct engine_statement statement, GBytes *key) {
  struct read *guess = guess_at(ahead, ahead->path);
  if (guess != NULL && g_bytes_equal(guess->key, key)) {
    guess->confidence = MIN(guess->confidence + 1, MOST_CONFIDENCE);
  } else if (guess != NULL && guess->confidence > 0) {
    guess->confidence--;
  } else if (g_bytes_get_size(key) <= LONGEST_GUESS) {
    if (g_hash_table_size(ahead->guesses) >= MOST_GUESSES) g_hash_table_remove_all(ahead->guesses);
    g_hash_table_insert(ahead->guesses, GUINT_TO_POINTER(ahead->path), read_new(statement));
  }
  ahead->path = extend_path(ahead->path, statement.sql);
}

static struct cursor *select_predicting(struct read_ahead *ahead, struct engine_statement statement,
                                        GBytes *key) {
  learn(ahead, statement, key);
  if (ahead->next_prediction < ahead->prediction_count &&
      g_bytes_equal(ahead->predictions[ahead->next_prediction].key, key)) {
    return ahead->predictions[ahead->next_prediction++].answer;
  }
  drop_predictions(ahead);

  struct engine_statement statements[MOST_PREDICTED + 1] = {statement};
  GBytes *keys[MOST_PREDICTED + 1] = {key};
  size_t count = 1;
  for (guint path = ahead->path; count <= MOST_PREDICTED; count++) {
    const struct read *guess = guess_at(ahead, path);
    if (guess == NULL) break;
    if (ahead->hint != NULL && ahead->hint->statement.sql == guess->statement.sql) {
      guess = ahead->hint;
    } else if (guess->confidence == 0) {
      break;
    }
    statements[count] = guess->statement;
    keys[count] = guess->key;
    path = extend_path(path, guess->statement.sql);
  }
  struct cursor *answers[MOST_PREDICTED + 1];
  if (!send_all(ahead, statements, count, answers)) return NULL;
  for (size_t i = 1; i < count; i++) {
    ahead->predictions[i - 1] = (struct prediction){g_bytes_ref(keys[i]), answers[i]};
  }
  ahead->prediction_count = count - 1;
  return answers[0];
}

void store_name_routine(struct store *store, unsigned routine) {
  if (store->read_ahead != NULL && !store->is_open) {
    store->read_ahead->path = store->read_ahead->routine = routine;
  }
}

void read_ahead_hint(struct read_ahead *ahead, const char *sql, const struct argument *arguments) {
  g_clear_pointer(&ahead->hint, read_free);
  ahead->hint = read_new((struct engine_statement){sql, arguments});
}

void read_ahead_note_write(struct read_ahead *ahead) {
  assert(ahead->gathered == NULL);
  g_clear_pointer(&ahead->hint, read_free);
  drop_predictions(ahead);
  if (ahead->path == ~ahead->routine) return; /* No read has come since the last write. */
  struct read *guess = guess_at(ahead, ahead->path);
  if (guess != NULL && guess->confidence > 0) guess->confidence--;
  ahead->path = ~ahead->routine;
}

void read_ahead_note_end(struct read_ahead *ahead) {
  read_ahead_note_write(ahead);
  ahead->path = ahead->routine = 0;
}

/* Gathering. */

static Rows select_gathering(struct read_ahead *ahead, struct engine_statement statement,
                             GBytes *key) {
  Rows rows = {ahead->store};
  struct read *read = g_hash_table_lookup(ahead->gathered, key);
  if (read != NULL && read->answer != NULL) {
    ahead->driver->rewind(read->answer);
    rows = (Rows){ahead->store, read->answer, .is_borrowed = true};
  } else if (ahead->missing == NULL) {
    send_all(ahead, &statement, 1, &rows.cursor);
  } else if (read == NULL) {
    read = read_new(statement);
    g_hash_table_insert(ahead->gathered, read->key, read);
    g_ptr_array_add(ahead->missing, read);
  }
  return rows;
}

static void fetch_missing(struct read_ahead *ahead) {
  guint count = ahead->missing->len;
  struct read **reads = (struct read **)ahead->missing->pdata;
  g_autofree struct engine_statement *statements = g_new(struct engine_statement, count);
  g_autofree struct cursor **answers = g_new0(struct cursor *, count);
  for (guint i = 0; i < count; i++) statements[i] = reads[i]->statement;
  send_all(ahead, statements, count, answers);
  for (guint i = 0; i < count; i++) reads[i]->answer = answers[i];
  g_ptr_array_set_size(ahead->missing, 0);
}

void store_gather(struct store *store, void (*reads)(struct store *, void *), void *context) {
  struct read_ahead *ahead = store->read_ahead;
  if (ahead == NULL || ahead->gathered != NULL || store->is_poisoned) {
    reads(store, context);
    return;
  }
  buffer_prepare_for_all(store);
  store->gather_clock_us = store_now_us(store); /* Times must be the same in each pass. */
  ahead->gathered = g_hash_table_new_full(g_bytes_hash, g_bytes_equal, NULL, read_free);
  ahead->missing = g_ptr_array_new();
  for (int pass = 1;; pass++) {
    if (pass == MOST_PASSES) g_clear_pointer(&ahead->missing, g_ptr_array_unref);
    reads(store, context);
    if (ahead->missing == NULL || ahead->missing->len == 0) break;
    store->is_poisoned = false; /* A row that seemed to be lost had only not been read yet. */
    fetch_missing(ahead);
  }
  g_clear_pointer(&ahead->missing, g_ptr_array_unref);
  GHashTableIter each;
  g_hash_table_iter_init(&each, ahead->gathered);
  for (struct read *read; g_hash_table_iter_next(&each, NULL, (void **)&read);) {
    if (read->answer != NULL) ahead->driver->finish(read->answer);
  }
  g_clear_pointer(&ahead->gathered, g_hash_table_unref);
  store->gather_clock_us = 0;
}

Rows read_ahead_select(struct read_ahead *ahead, const char *sql,
                       const struct argument *arguments) {
  struct engine_statement statement = {sql, arguments};
  GString *text = g_string_new(NULL);
  write_key(text, statement, NULL);
  g_autoptr(GBytes) key = g_string_free_to_bytes(text);
  if (ahead->gathered != NULL) return select_gathering(ahead, statement, key);
  return (Rows){ahead->store, select_predicting(ahead, statement, key)};
}
