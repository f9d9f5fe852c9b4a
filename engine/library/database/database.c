#include "library/database/database.h"

#include <assert.h>
#include <poll.h>

#include "base/clock.h"
#include "io/background.h"
#include "io/brief_wait.h"
#include "io/poller.h"
#include "io/timeout.h"
#include "library/database/client.h"

#define GATHER_US (2 * MILLISECOND)
#define IDLE_US MINUTE
#define REOPEN_US SECOND
#define LAST_CANCEL_US (2 * SECOND)

/*   OPENING --> IDLE <--> LENT --> CANCELLING
 *                ^          |
 *                '- RESETTING
 *
 * From any state a connection may be closed, and from CANCELLING it always is: a cancellation that
 * came late would stop the next statement. */
enum pooled_state { POOLED_OPENING, POOLED_IDLE, POOLED_LENT, POOLED_RESETTING, POOLED_CANCELLING };

/* What a thread needs to open a client or to cancel its statement. It owns the client meanwhile. */
struct blocking_call {
  const struct client_type *type;
  char *url;
  void *client;
  struct error failure;
};

struct pooled {
  struct database *database;
  enum pooled_state state;
  struct timeout *timeout;
  void *client; /* This and the poller are NULL while a thread has the client. */
  struct poller *poller;
  struct background *background;
  struct blocking_call *call; /* The background owns it. */
  struct checkout *checkout;
  bool needs_reset;
};

struct database {
  uv_loop_t *loop;
  const struct client_type *type;
  char *url;
  char *name;
  guint pool;
  int64_t timeout_us;
  GPtrArray *connections;
  GPtrArray *idle;   /* The latest is lent first, so that the others time out after a burst. */
  GQueue waiting;    /* These checkouts have a request, and no connection yet. */
  int64_t reopen_us; /* After a failure to connect, this is when to try again. Otherwise it is 0. */
  struct brief_wait brief_wait;
  GQueue ended; /* These checkouts have yet to be told; see end_wait. */
  struct timeout *gathering;
};

struct checkout {
  struct database *database;
  enum checkout_state state;
  bool is_starting; /* The call that began its wait has yet to return. */
  void (*done)(void *context);
  void *context;
  struct pooled *connection;
  GList link;
  bool is_untold; /* It is among the database's `ended`. */
  struct database_request request;
  char *sql;
  struct result parameters;
  struct result rows;
  char *failure;
};

static void dispatch(struct database *database);

/* Whether the statement surely leaves nothing on its connection, which saves the server a reset
 * that costs about as much as a quick read. It does not tell strings from code, so it needs no
 * dialect and can err only toward a reset. */
static bool is_plain_read(const char *sql) {
  static const char *const harmless[] = {
      "",    "SELECT", "FROM",   "JOIN",  "ON",  "WHERE", "AND", "OR",  "NOT",     "IN",
      "ANY", "AS",     "EXISTS", "count", "sum", "min",   "max", "avg", "coalesce"};
  while (g_ascii_isspace(*sql)) sql++;
  if (g_ascii_strncasecmp(sql, "SELECT", strlen("SELECT")) != 0 || strpbrk(sql, ";@#") != NULL ||
      strstr(sql, "--") != NULL || strstr(sql, "/*") != NULL || strcasestr(sql, "INTO") != NULL) {
    return false;
  }
  for (const char *open = strchr(sql, '('); open != NULL; open = strchr(open + 1, '(')) {
    const char *end = open;
    while (g_ascii_isspace(end[-1])) end--;
    const char *name = end;
    while (name > sql && strchr(" \t\r\n(,=<>+-*/", name[-1]) == NULL) name--;
    size_t size = (size_t)(end - name);
    bool is_harmless = false;
    for (size_t i = 0; i < G_N_ELEMENTS(harmless); i++) {
      is_harmless |=
          strlen(harmless[i]) == size && g_ascii_strncasecmp(name, harmless[i], size) == 0;
    }
    if (!is_harmless) return false;
  }
  return true;
}

static void tell_ended(void *context) {
  struct database *database = context;
  timeout_start(database->gathering, NEVER);
  for (GList *link; (link = g_queue_pop_head_link(&database->ended)) != NULL;) {
    struct checkout *checkout = link->data;
    checkout->is_untold = false;
    checkout->done(checkout->context);
  }
}

/* Jobs that end cause a commit, during which no connection gets its next statement. So while others
 * wait for a connection, those that have given theirs back are gathered for a moment, and then
 * share one commit. */
static void end_wait(struct checkout *checkout, enum checkout_state state,
                     const struct error *failure) {
  assert(checkout->state == CHECKOUT_WAITING);
  checkout->state = state;
  if (failure != NULL) checkout->failure = g_strdup(failure->message);
  if (checkout->is_starting) return;
  struct database *database = checkout->database;
  if (state != CHECKOUT_ENDED || database->waiting.length == 0) {
    checkout->done(checkout->context);
    return;
  }
  if (database->ended.length == 0) timeout_start(database->gathering, GATHER_US);
  checkout->is_untold = true;
  g_queue_push_tail_link(&database->ended, &checkout->link);
}

static void unlink_checkout(struct pooled *connection) {
  if (connection->checkout != NULL) connection->checkout->connection = NULL;
  connection->checkout = NULL;
}

static void close_connection(struct pooled *connection) {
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
  close_connection(connection);
  dispatch(database);
}

static void cancel(struct pooled *connection) {
  struct error ignored;
  unlink_checkout(connection);
  if (!start_blocking_call(connection, POOLED_CANCELLING, cancel_client, on_cancelled, &ignored)) {
    close_connection(connection);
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

/* Returns whether the client is waiting for its socket, which is then watched. */
static bool watch(struct pooled *connection, enum client_status status) {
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
  } else if (!watch(connection, status)) {
    close_connection(connection);
  }
}

static void give_back(struct pooled *connection) {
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

static void advance_request(struct pooled *connection, bool is_readable) {
  const struct client_type *type = connection->database->type;
  struct checkout *checkout = connection->checkout;
  struct error failure;
  enum client_status status =
      type->advance(connection->client, is_readable, &checkout->rows, &failure);
  if (watch(connection, status)) return;
  if (status == CLIENT_LOST) {
    close_connection(connection);
    end_wait(checkout, CHECKOUT_ENDED, &failure);
    return;
  }
  bool is_open = status != CLIENT_HAS_BATCH && type->is_in_transaction(connection->client);
  if (status == CLIENT_DONE && is_open != checkout->request.keeps_transaction) {
    status = CLIENT_FAILED;
    error_set(&failure, ERROR_INVALID,
              is_open
                  ? "the statement left a transaction open, which was rolled back; use :transaction"
                  : "the statement ended the transaction, which only :transaction may do");
  }
  enum checkout_state state = CHECKOUT_ENDED;
  if (status == CLIENT_HAS_BATCH || (is_open && checkout->request.keeps_transaction)) {
    state = status == CLIENT_HAS_BATCH ? CHECKOUT_PAUSED : CHECKOUT_READY;
    timeout_start(connection->timeout, NEVER);
  } else {
    connection->needs_reset |= is_open;
    give_back(connection);
  }
  end_wait(checkout, state, status == CLIENT_FAILED ? &failure : NULL);
}

static void start_request(struct pooled *connection) {
  const struct database_request *request = &connection->checkout->request;
  connection->needs_reset = connection->needs_reset || !is_plain_read(request->sql);
  timeout_start(connection->timeout, connection->database->timeout_us);
  connection->database->type->start(connection->client, request);
  advance_request(connection, false);
}

static void on_socket(void *context, int fd, int events) {
  struct pooled *connection = context;
  struct database *database = connection->database;
  if (connection->state == POOLED_IDLE) {
    close_connection(connection);
  } else if (connection->state == POOLED_RESETTING) {
    advance_reset(connection, events & UV_READABLE);
  } else if (connection->checkout->state == CHECKOUT_WAITING) {
    advance_request(connection, events & UV_READABLE);
  } else {
    poller_want(connection->poller, 0); /* The checkout reads it when it next waits. */
  }
  dispatch(database);
}

/* A server at its limit refuses one more connection while it serves the others. So the checkouts
 * fail only when no connection is left for them to wait for. */
static void fail_to_open(struct pooled *connection, struct error *failure) {
  struct database *database = connection->database;
  close_connection(connection);
  database->reopen_us = clock_steady_us() + REOPEN_US;
  if (count_usable(database) > 0) return;
  error_prefix(failure, "cannot connect");
  for (GList *link; (link = g_queue_pop_head_link(&database->waiting)) != NULL;) {
    end_wait(link->data, CHECKOUT_ENDED, failure);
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
    cancel(connection);
    end_wait(checkout, CHECKOUT_ENDED, &failure);
  } else {
    close_connection(connection);
  }
  dispatch(database);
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
                                    on_socket, connection);
    database->reopen_us = 0;
    make_idle(connection);
  }
  dispatch(database);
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

/* Lends idle connections to the waiting checkouts in order, and opens more for the rest. Whatever
 * enters the pool from outside calls this last. */
static void dispatch(struct database *database) {
  while (database->waiting.length > 0 && database->idle->len > 0) {
    struct pooled *connection = g_ptr_array_steal_index(database->idle, database->idle->len - 1);
    /* The loop may not have polled since the server closed it. */
    if (poll(&(struct pollfd){database->type->socket(connection->client), POLLIN}, 1, 0) > 0) {
      close_connection(connection);
      continue;
    }
    connection->state = POOLED_LENT;
    connection->checkout = g_queue_pop_head_link(&database->waiting)->data;
    connection->checkout->connection = connection;
    start_request(connection);
  }
  if (database->waiting.length == 0 && database->ended.length > 0) tell_ended(database);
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
  database->gathering = timeout_new(loop, tell_ended, database);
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
    close_connection(connection);
  }
  timeout_free(database->gathering);
  g_ptr_array_unref(database->idle);
  g_ptr_array_unref(database->connections);
  g_free(database->name);
  g_free(database->url);
  g_free(database);
}

struct checkout *checkout_new(struct database *database, void (*done)(void *context),
                              void *context) {
  struct checkout *checkout = g_new(struct checkout, 1);
  *checkout =
      (struct checkout){database, CHECKOUT_READY, false, done, context, .link.data = checkout};
  result_init(&checkout->parameters);
  result_init(&checkout->rows);
  return checkout;
}

void checkout_free(struct checkout *checkout) {
  if (checkout == NULL) return;
  struct database *database = checkout->database;
  if (checkout->is_untold) {
    g_queue_unlink(&database->ended, &checkout->link);
  } else if (checkout->connection == NULL) {
    if (checkout->state == CHECKOUT_WAITING) g_queue_unlink(&database->waiting, &checkout->link);
  } else if (checkout->state == CHECKOUT_READY) {
    give_back(checkout->connection);
  } else {
    cancel(checkout->connection);
  }
  g_free(checkout->failure);
  result_destroy(&checkout->rows);
  result_destroy(&checkout->parameters);
  g_free(checkout->sql);
  g_free(checkout);
  dispatch(database);
}

enum checkout_state checkout_state(const struct checkout *checkout) {
  return checkout->state;
}

const char *checkout_database_name(const struct checkout *checkout) {
  return checkout->database->name;
}

static void begin_wait(struct checkout *checkout, enum checkout_state from) {
  assert(checkout->state == from);
  checkout->state = CHECKOUT_WAITING;
  checkout->is_starting = true;
  g_clear_pointer(&checkout->failure, g_free);
  result_empty(&checkout->rows);
}

void checkout_run(struct checkout *checkout, const struct database_request *request) {
  struct database *database = checkout->database;
  begin_wait(checkout, CHECKOUT_READY);
  g_free(checkout->sql);
  result_empty(&checkout->parameters);
  for (size_t i = 0; i < request->count; i++)
    result_add(&checkout->parameters, request->parameters[i]);
  checkout->request = *request;
  checkout->request.sql = checkout->sql = g_strdup(request->sql);
  checkout->request.parameters = (const struct value *)checkout->parameters.values->data;
  if (checkout->connection != NULL) {
    start_request(checkout->connection);
  } else {
    g_queue_push_tail_link(&database->waiting, &checkout->link);
  }
  dispatch(database);
  struct pooled *connection = checkout->connection;
  if (request->may_block && checkout->state == CHECKOUT_WAITING && connection != NULL) {
    int socket = database->type->socket(connection->client);
    if (brief_wait_for_input(&database->brief_wait, socket))
      on_socket(connection, socket, UV_READABLE);
  }
  checkout->is_starting = false;
}

void checkout_fetch(struct checkout *checkout) {
  begin_wait(checkout, CHECKOUT_PAUSED);
  timeout_start(checkout->connection->timeout, checkout->database->timeout_us);
  advance_request(checkout->connection, true);
  dispatch(checkout->database);
  checkout->is_starting = false;
}

const struct result *checkout_result(const struct checkout *checkout, struct error *err) {
  assert(checkout->state != CHECKOUT_WAITING);
  if (checkout->failure == NULL) return &checkout->rows;
  error_set(err, ERROR_OUTSIDE, "%s", checkout->failure);
  return NULL;
}
