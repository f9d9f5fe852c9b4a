/* server.h: an HTTP/1.1 server on a listening socket that several processes may share.
 *
 * It knows nothing of routes or tokens. Its owner sees each request twice:
 *
 *     headers arrive --> admit --> body arrives --> handle --> ... --> server_reply
 *                          |                                   (any time later)
 *                          +--> server_reply: refused, and the body is never stored
 *
 *     static void handle(void *context, struct server_request *request) {
 *       g_queue_push_tail(waiting, request);         // a job answers it, outside uv_run
 *     }
 *     server_reply(request, &(struct server_reply){.status = 200, .body = bytes_of("ok")}, &err);
 *
 * Both callbacks run inside uv_run. They may call server_reply and server_reply_error, but not
 * server_free. They may run before the loop polls, so call uv_stop to get control back at once.
 * A reply leaves in the loop's next iteration.
 *
 * Past a limit, the server answers by itself with {"error": "..."} and closes the connection:
 *     400 headers that leave the body's end in doubt
 *     408 a slow client        413 a large body        431 large headers, or too many fields
 *     503 too many connections, or too many bytes of bodies in memory
 * What is not HTTP, and headers over twice their limit, get libmicrohttpd's own page of HTML. */
#pragma once

#include <stdint.h>
#include <uv.h>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/error.h"
#include "io/header.h"

struct server;

/* Each limit applies to one process. */
struct server_limits {
  size_t body_size;
  size_t bodies_size; /* This covers all the requests that have not been answered. */
  size_t header_size; /* This covers the request line and the headers together. */
  unsigned connections;
  int64_t slow_us; /* The headers may take this long, and so may each 64 KiB of either body. */
  int64_t idle_us; /* A connection may wait this long between requests. */
};

#define SERVER_LIMITS                               \
  ((struct server_limits){.body_size = 16 << 20,    \
                          .bodies_size = 256 << 20, \
                          .header_size = 16 << 10,  \
                          .connections = 1024,      \
                          .slow_us = 10 * SECOND,   \
                          .idle_us = 75 * SECOND})

/* All of it lasts until the request is answered. */
struct server_request {
  const char *method; /* Answer HEAD as GET, and the server leaves out the body. */
  const char *path;   /* It is still percent-encoded, so split it at "/" before decoding. */
  const char *query;  /* This is what follows "?", still encoded, or "" if there is none. */
  const char *peer;   /* This is the client's numeric address. */
  const struct header *headers; /* They are as sent: in any case, and perhaps repeated. */
  size_t header_count;
  struct bytes body; /* It is empty during `admit`, and its data is never NULL. */
};

/* Returns the first header of that name, in any case, or NULL. */
const char *server_header(const struct server_request *request, const char *name);

struct server_reply {
  int status; /* It must be from 200 to 599. */
  const struct header *headers;
  size_t header_count;
  struct bytes body;
};

struct server_options {
  struct server_limits limits;
  /* This is optional. It refuses the request by answering it before returning, which also closes
   * the connection. It must not keep the request: the client may leave before `handle`. */
  void (*admit)(void *context, struct server_request *request);
  /* The request is whole, and now the owner's, who must answer it once, even if the client has
   * left. No timeout runs meanwhile. */
  void (*handle)(void *context, struct server_request *request);
  /* This is optional, and is asked before each connection is accepted. While it says no, new
   * connections go to other processes or wait. Open ones are still served. */
  bool (*may_accept)(void *context);
  void *context;
  /* This is optional, and is asked before each reply. If it says yes, the reply tells the client to
   * close the connection and connect afresh. */
  bool (*should_close)(void *context);
};

/* Starts accepting on a socket from listen_open. It uses a duplicate, so the caller may close its
 * own. The process should be allowed more open files than limits.connections. */
struct server *server_new(uv_loop_t *loop, int listener, const struct server_options *options,
                          struct error *err);

int server_count_connections(const struct server *server);

/* Checks that server_reply would take the reply. */
bool server_check_reply(const struct server_reply *reply, struct error *err);
/* Answers with a copy of the reply, after which the request is gone. For a bad status or header
 * (see headers_check) it fails with ERROR_INVALID, and the request still awaits its answer. */
bool server_reply(struct server_request *request, const struct server_reply *reply,
                  struct error *err);
/* Answers with {"error": message}. A 401 asks for a bearer token. */
void server_reply_error(struct server_request *request, int status, const char *message);

/* Stops accepting for good, and calls `drained` from the loop when the last connection has closed.
 * Requests under way are served, and each reply tells the client to close and connect afresh.
 * A client between two requests cannot be told, and may be sending the next at this moment, so its
 * connection stays for grace_us more: a few seconds for a reload, 0 for a shutdown. */
void server_drain(struct server *server, int64_t grace_us, void (*drained)(void *context));

/* Closes every connection. Unanswered requests get a 503, and must not be used again. */
void server_free(struct server *server);
