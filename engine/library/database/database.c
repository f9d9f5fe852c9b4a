/* database.c: the pool's connections, from opening through lending and resetting to closing. */
#include <assert.h>
#include <poll.h>

#include "base/clock.h"
#include "io/background.h"
#include "io/poller.h"
#include "io/timeout.h"
#include "library/database/pool.h"

#define IDLE_US MINUTE
#define REOPEN_US SECOND
#define LAST_CANCEL_US (2 * SECOND)

/* What a thread needs to open a client or to cancel its statement. It owns the client meanwhile. */
struct blocking_call {
  const struct client_type *type;
  char *url;
  void *client;
  struct error failure;
};

static void unlink_checkout(struct pooled *connection) {
  if (connection->checkout != NULL) connection->checkout->connection = NULL;
  connection->checkout = NULL;
}

void pooled_close(struct pooled *connection) {
  struct database *database = connection->database;
  unlink_checkout(connection);
  g_ptr_array_remove(database->idle, connection);
  g_ptr_array_remove_fast(database->connections, connection);
  background_free(connection->background);
  poller_free(connection->poller);
  if (connection->client != NULL) database->type->close(connection->client);
  timeout_free(connection->timeout);
  g_free(connection);
}

static guint count_in_state(const struct database *database, enum pooled_state state) {
  guint count = 0;
  for (guint i = 0; i < database->connections->len; i++) {
    count += ((const struct pooled *)database->connections->pdata[i])->state == state;
  }
  return count;
}

/* The connections that are open, or may yet be, and that a waiting checkout can hope for. */
static guint count_usable(const struct database *database) {
  return database->connections->len - count_in_state(database, POOLED_CANCELLING);
}

static void free_blocking_call(void *data) {
  struct blocking_call *call = data;
  if (call->client != NULL) call->type->close(call->client);
  g_free(call->url);
  g_free(call);
}

static bool start_blocking_call(struct pooled *connection, enum pooled_state state,
                                void (*run)(void *call), void (*done)(void *connection),
                                struct error *err) {
  struct database *database = connection->database;
  g_clear_pointer(&connection->poller, poller_free);
  connection->state = state;
  connection->call = g_new(struct blocking_call, 1);
  *connection->call = (struct blocking_call){database->type, g_strdup(database->url),
                                             g_steal_pointer(&connection->client)};
  struct background_call call = {run, free_blocking_call, connection->call, done, connection};
  connection->background = background_start(database->loop, call, err);
  timeout_start(connection->timeout, database->timeout_us);
  return connection->background != NULL;
}

static void cancel_client(void *data) {
  struct blocking_call *call = data;
  call->type->cancel(call->client);
  call->type->close(g_steal_pointer(&call->client));
}

static void on_cancelled(void *connection) {
  struct database *database = ((struct pooled *)connection)->database;
  pooled_close(connection);
  pool_dispatch(database);
}

void pooled_cancel(struct pooled *connection) {
  struct error ignored;
  unlink_checkout(connection);
  if (!start_blocking_call(connection, POOLED_CANCELLING, cancel_client, on_cancelled, &ignored)) {
    pooled_close(connection);
  }
}

/* A server says nothing to an idle connection, except that it is closing it. */
static void make_idle(struct pooled *connection) {
  connection->state = POOLED_IDLE;
  connection->needs_reset = false;
  g_ptr_array_add(connection->database->idle, connection);
  poller_want(connection->poller, UV_READABLE);
  timeout_start(connection->timeout, IDLE_US);
}

bool pooled_watch(struct pooled *connection, enum client_status status) {
  if (status != CLIENT_WANTS_INPUT && status != CLIENT_WANTS_OUTPUT) return false;
  poller_want(connection->poller, UV_READABLE | (status == CLIENT_WANTS_OUTPUT ? UV_WRITABLE : 0));
  return true;
}

static void advance_reset(struct pooled *connection, bool is_readable) {
  struct error ignored;
  enum client_status status =
      connection->database->type->advance(connection->client, is_readable, NULL, &ignored);
  if (status == CLIENT_DONE) {
    make_idle(connection);
  } else if (!pooled_watch(connection, status)) {
    pooled_close(connection);
  }
}

void pooled_give_back(struct pooled *connection) {
  unlink_checkout(connection);
  if (!connection->needs_reset) {
    make_idle(connection);
    return;
  }
  connection->state = POOLED_RESETTING;
  timeout_start(connection->timeout, connection->database->timeout_us);
  connection->database->type->start_reset(connection->client);
  advance_reset(connection, false);
}

void pooled_on_socket(void *context, int fd, int events) {
  struct pooled *connection = context;
  struct database *database = connection->database;
  if (connection->state == POOLED_IDLE) {
    pooled_close(connection);
  } else if (connection->state == POOLED_RESETTING) {
    advance_reset(connection, events & UV_READABLE);
  } else if (connection->checkout->state == CHECKOUT_WAITING) {
    checkout_advance(connection, events & UV_READABLE);
  } else {
    poller_want(connection->poller, 0); /* The checkout reads it when it next waits. */
  }
  pool_dispatch(database);
}

/* A server at its limit refuses one more connection while it serves the others. So the checkouts
 * fail only when no connection is left for them to wait for. */
static void fail_to_open(struct pooled *connection, struct error *failure) {
  struct database *database = connection->database;
  pooled_close(connection);
  database->reopen_us = clock_steady_us() + REOPEN_US;
  if (count_usable(database) > 0) return;
  error_prefix(failure, "cannot connect");
  for (GList *link; (link = g_queue_pop_head_link(&database->waiting)) != NULL;) {
    checkout_end_wait(link->data, CHECKOUT_ENDED, failure);
  }
}

static void on_timeout(void *context) {
  struct pooled *connection = context;
  struct database *database = connection->database;
  struct checkout *checkout = connection->checkout;
  struct error failure;
  timeout_explain(connection->timeout, &failure);
  if (connection->state == POOLED_OPENING) {
    fail_to_open(connection, &failure);
  } else if (connection->state == POOLED_LENT) {
    pooled_cancel(connection);
    checkout_end_wait(checkout, CHECKOUT_ENDED, &failure);
  } else {
    pooled_close(connection);
  }
  pool_dispatch(database);
}

static void open_client(void *data) {
  struct blocking_call *call = data;
  call->client = call->type->open(call->url, &call->failure);
}

static void on_opened(void *context) {
  struct pooled *connection = context;
  struct database *database = connection->database;
  connection->client = g_steal_pointer(&connection->call->client);
  if (connection->client == NULL) {
    struct error failure = connection->call->failure;
    fail_to_open(connection, &failure);
  } else {
    g_clear_pointer(&connection->background, background_free);
    connection->poller = poller_new(database->loop, database->type->socket(connection->client),
                                    pooled_on_socket, connection);
    database->reopen_us = 0;
    make_idle(connection);
  }
  pool_dispatch(database);
}

static bool wants_connection(const struct database *database) {
  if (database->waiting.length == 0 || database->connections->len >= database->pool) return false;
  guint opening = count_in_state(database, POOLED_OPENING);
  if (database->waiting.length <= opening + count_in_state(database, POOLED_RESETTING))
    return false;
  /* After a failure, it tries one at a time. */
  return database->reopen_us == 0 || count_usable(database) == 0 ||
         (opening == 0 && clock_steady_us() >= database->reopen_us);
}

void pool_dispatch(struct database *database) {
  while (database->waiting.length > 0 && database->idle->len > 0) {
    struct pooled *connection = g_ptr_array_steal_index(database->idle, database->idle->len - 1);
    /* The loop may not have polled since the server closed it. */
    if (poll(&(struct pollfd){database->type->socket(connection->client), POLLIN}, 1, 0) > 0) {
      pooled_close(connection);
      continue;
    }
    connection->state = POOLED_LENT;
    connection->checkout = g_queue_pop_head_link(&database->waiting)->data;
    connection->checkout->connection = connection;
    checkout_start(connection);
  }
  if (database->waiting.length == 0 && database->ended.length > 0) checkouts_tell_ended(database);
  while (wants_connection(database)) {
    struct pooled *connection = g_new0(struct pooled, 1);
    connection->database = database;
    connection->timeout = timeout_new(database->loop, on_timeout, connection);
    g_ptr_array_add(database->connections, connection);
    struct error failure;
    if (!start_blocking_call(connection, POOLED_OPENING, open_client, on_opened, &failure)) {
      fail_to_open(connection, &failure);
    }
  }
}

static const struct client_type *type_of(const char *url) {
#ifdef LUAJOBS_POSTGRES
  if (g_str_has_prefix(url, "postgres")) return &postgres_client;
#endif
#ifdef LUAJOBS_MYSQL
  if (g_str_has_prefix(url, "mysql")) return &mysql_client;
#endif
  return NULL;
}

struct database *database_open(uv_loop_t *loop, const struct database_options *options,
                               struct error *err) {
  const struct client_type *type = type_of(options->url);
  if (type == NULL) {
    error_set(err, ERROR_INVALID, "this luajobs was built without the client library for %s://",
              g_uri_peek_scheme(options->url));
    return NULL;
  }
  char *name = type->read_address(options->url, err);
  if (name == NULL) return NULL;
  struct database *database = g_new(struct database, 1);
  *database = (struct database){loop,
                                type,
                                g_strdup(options->url),
                                name,
                                (guint)options->pool,
                                options->timeout_us,
                                g_ptr_array_new(),
                                g_ptr_array_new()};
  database->gathering = timeout_new(loop, checkouts_tell_ended, database);
  return database;
}

void database_close(struct database *database) {
  if (database == NULL) return;
  assert(database->waiting.length == 0 && database->ended.length == 0);
  int64_t until_us = clock_steady_us() + LAST_CANCEL_US;
  for (guint i = database->connections->len; i-- > 0;) {
    struct pooled *connection = database->connections->pdata[i];
    assert(connection->state != POOLED_LENT);
    if (connection->state == POOLED_CANCELLING) background_await(connection->background, until_us);
    pooled_close(connection);
  }
  timeout_free(database->gathering);
  g_ptr_array_unref(database->idle);
  g_ptr_array_unref(database->connections);
  g_free(database->name);
  g_free(database->url);
  g_free(database);
}
