#include "store/query.h"

#include "store/sql.h"

struct query *query_new(struct store *store, struct bytes sql, struct error *err) {
  struct query *query = store->connection->driver->query_new(store->connection, sql, err);
  if (query != NULL) query->store = store;
  return query;
}

bool store_has_sessions(const struct store *store) {
  return store->connection->driver->session_open != NULL;
}

struct session *session_open(struct store *store, struct error *err) {
  return store->connection->driver->session_open(store->connection, err);
}

bool session_has_written(const struct session *session) {
  return session != NULL && session->has_written;
}

void session_close(struct store *store, struct session *session) {
  if (session != NULL) store->connection->driver->session_close(store->connection, session);
}

bool store_has_job_state(const struct store *store) {
  const struct driver *driver = store->connection->driver;
  return driver->has_job_state != NULL && driver->has_job_state(store->connection);
}

bool query_check_count(size_t expected, bool is_script, const struct query_plan *plan,
                       struct error *err) {
  if (is_script && expected + plan->count > 0) {
    return error_set(err, ERROR_INVALID, "SQL with parameters must be one statement");
  }
  return plan->count == expected ||
         error_set(err, ERROR_INVALID, "the statement has %zu parameter%s, and was given %zu",
                   expected, expected == 1 ? "" : "s", plan->count);
}

int query_descriptor(const struct query *query) {
  return query->descriptor;
}

bool query_writes(const struct query *query) {
  return query->writes;
}

bool query_start(struct query *query, const struct query_plan *plan, struct error *err) {
  if (!plan->apart && plan->session == NULL) {
    savepoints_send(query->store);
    if (store_has_failed(query->store)) return error_set(err, ERROR_STORE, "the store has failed");
  }
  return query->store->connection->driver->query_start(query, plan, err);
}

enum query_status query_fetch(struct query *query, size_t limit, struct result *result,
                              struct error *err) {
  return query->store->connection->driver->query_fetch(query, limit, result, err);
}

void query_free(struct query *query) {
  if (query != NULL) query->store->connection->driver->query_free(query);
}

bool store_check_constraints(struct store *store, struct error *err) {
  return store->connection->driver->check_constraints(store->connection, err);
}

void result_init(struct result *result) {
  *result = (struct result){
      .names = g_ptr_array_new_with_free_func(g_free),
      .values = g_array_new(false, false, sizeof(struct value)),
      .bytes = g_string_chunk_new(4096),
  };
}

void result_add(struct result *result, struct value value) {
  if (value.type == VALUE_TEXT || value.type == VALUE_BLOB) {
    value.bytes.data =
        g_string_chunk_insert_len(result->bytes, value.bytes.data, (gssize)value.bytes.size);
  }
  g_array_append_val(result->values, value);
}

void result_empty(struct result *result) {
  if (result->names->len > 0) {
    g_ptr_array_set_size(result->names, 0);
    g_array_set_size(result->values, 0);
    g_string_chunk_clear(result->bytes);
  }
  result->changes = 0;
}

void result_destroy(struct result *result) {
  if (result->names == NULL) return;
  g_string_chunk_free(result->bytes);
  g_array_unref(result->values);
  g_ptr_array_unref(result->names);
  result->names = NULL;
}
