/* pool.h: what database.c and checkout.c share. It is private to this folder. */
#pragma once

#include "io/brief_wait.h"
#include "io/timeout.h"
#include "library/database/client.h"

/*   OPENING --> IDLE <--> LENT --> CANCELLING
 *                ^          |
 *                '- RESETTING
 *
 * From any state a connection may be closed, and from CANCELLING it always is: a cancellation that
 * came late would stop the next statement. */
enum pooled_state { POOLED_OPENING, POOLED_IDLE, POOLED_LENT, POOLED_RESETTING, POOLED_CANCELLING };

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
  GQueue ended; /* These checkouts have yet to be told; see checkout_end_wait. */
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

/* database.c */

/* Lends idle connections to the waiting checkouts in order, and opens more for the rest. Whatever
 * enters the pool from outside calls this last. */
void pool_dispatch(struct database *database);
/* Each of these three takes a connection from its checkout. */
void pooled_give_back(struct pooled *connection);
void pooled_cancel(struct pooled *connection);
void pooled_close(struct pooled *connection);
/* Returns whether the client is waiting for its socket, which is then watched. */
bool pooled_watch(struct pooled *connection, enum client_status status);
void pooled_on_socket(void *context, int fd, int events);

/* checkout.c */

/* These start and continue the request of the checkout that has that connection. */
void checkout_start(struct pooled *connection);
void checkout_advance(struct pooled *connection, bool is_readable);
/* `failure` is NULL if the request has succeeded. */
void checkout_end_wait(struct checkout *checkout, enum checkout_state state,
                       const struct error *failure);
/* Calls `done` for each of the database's `ended`. The context is the database. */
void checkouts_tell_ended(void *context);
