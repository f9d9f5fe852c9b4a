/* checkout.c: one caller's requests, on the connection that the pool has lent it. */
#include <assert.h>

#include "base/clock.h"
#include "library/database/pool.h"

#define GATHER_US (2 * MILLISECOND)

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

void checkouts_tell_ended(void *context) {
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
void checkout_end_wait(struct checkout *checkout, enum checkout_state state,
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

void checkout_advance(struct pooled *connection, bool is_readable) {
  const struct client_type *type = connection->database->type;
  struct checkout *checkout = connection->checkout;
  struct error failure;
  enum client_status status =
      type->advance(connection->client, is_readable, &checkout->rows, &failure);
  if (pooled_watch(connection, status)) return;
  if (status == CLIENT_LOST) {
    pooled_close(connection);
    checkout_end_wait(checkout, CHECKOUT_ENDED, &failure);
    return;
  }
  bool is_open = status != CLIENT_HAS_PAGE && type->is_in_transaction(connection->client);
  if (status == CLIENT_DONE && is_open != checkout->request.keeps_transaction) {
    status = CLIENT_FAILED;
    error_set(&failure, ERROR_INVALID,
              is_open
                  ? "the statement left a transaction open, which was rolled back; use :transaction"
                  : "the statement ended the transaction, which only :transaction may do");
  }
  enum checkout_state state = CHECKOUT_ENDED;
  if (status == CLIENT_HAS_PAGE || (is_open && checkout->request.keeps_transaction)) {
    state = status == CLIENT_HAS_PAGE ? CHECKOUT_PAUSED : CHECKOUT_READY;
    timeout_start(connection->timeout, NEVER);
  } else {
    connection->needs_reset |= is_open;
    pooled_give_back(connection);
  }
  checkout_end_wait(checkout, state, status == CLIENT_FAILED ? &failure : NULL);
}

void checkout_start(struct pooled *connection) {
  const struct database_request *request = &connection->checkout->request;
  connection->needs_reset = connection->needs_reset || !is_plain_read(request->sql);
  timeout_start(connection->timeout, connection->database->timeout_us);
  connection->database->type->start(connection->client, request);
  checkout_advance(connection, false);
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
    pooled_give_back(checkout->connection);
  } else {
    pooled_cancel(checkout->connection);
  }
  g_free(checkout->failure);
  result_destroy(&checkout->rows);
  result_destroy(&checkout->parameters);
  g_free(checkout->sql);
  g_free(checkout);
  pool_dispatch(database);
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
    checkout_start(checkout->connection);
  } else {
    g_queue_push_tail_link(&database->waiting, &checkout->link);
  }
  pool_dispatch(database);
  struct pooled *connection = checkout->connection;
  if (request->may_block && checkout->state == CHECKOUT_WAITING && connection != NULL) {
    int socket = database->type->socket(connection->client);
    if (brief_wait_for_input(&database->brief_wait, socket))
      pooled_on_socket(connection, socket, UV_READABLE);
  }
  checkout->is_starting = false;
}

void checkout_fetch(struct checkout *checkout) {
  begin_wait(checkout, CHECKOUT_PAUSED);
  timeout_start(checkout->connection->timeout, checkout->database->timeout_us);
  checkout_advance(checkout->connection, true);
  pool_dispatch(checkout->database);
  checkout->is_starting = false;
}

const struct result *checkout_result(const struct checkout *checkout, struct error *err) {
  assert(checkout->state != CHECKOUT_WAITING);
  if (checkout->failure == NULL) return &checkout->rows;
  error_set(err, ERROR_OUTSIDE, "%s", checkout->failure);
  return NULL;
}
