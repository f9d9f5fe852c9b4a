/* client.h: one connection to a server, as the pool in database.c drives it. */
#pragma once

#include "library/database/database.h"

#define CLIENT_ADDRESS_FORM                                                                      \
  "USER:PASSWORD@HOST:PORT/DATABASE; in a password, write @ / ? # and % as %40 %2F %3F %23 and " \
  "%25"

enum client_status {
  CLIENT_WANTS_INPUT,
  CLIENT_WANTS_OUTPUT, /* It wants to be called when the socket is writable, or else readable. */
  CLIENT_HAS_PAGE,
  CLIENT_DONE,
  CLIENT_FAILED,
  CLIENT_LOST, /* It has failed, and can only be closed. Its socket may be closed already. */
};

struct client_type {
  /* Loads the library, and checks the address. Returns it without its password, to be freed. */
  char *(*read_address)(const char *url, struct error *err);

  /* These two block, so they are called on a thread. `cancel` stops the running statement on the
   * server, after which the client can only be closed. */
  void *(*open)(const char *url, struct error *err);
  void (*cancel)(void *client);

  void (*close)(void *client);
  int (*socket)(const void *client);
  /* Each of these two is followed by `advance`, until that is done or has failed. The request is
   * borrowed for as long. In a transaction, one that fails undoes itself alone if the server allows
   * that. A reset rolls back, and removes all that statements have left on the connection. */
  void (*start)(void *client, const struct database_request *request);
  void (*start_reset)(void *client);
  /* Goes on as far as it can, and appends to `rows`. `is_readable` is a hint that saves a read. */
  enum client_status (*advance)(void *client, bool is_readable, struct result *rows,
                                struct error *err);
  /* Whether a transaction is open, and could still commit. */
  bool (*is_in_transaction)(const void *client);
};

extern const struct client_type postgres_client;
extern const struct client_type mysql_client;
