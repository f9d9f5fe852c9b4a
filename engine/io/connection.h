/* connection.h: one client of the server, from request to request. Only server.c uses it. */
#pragma once

#include <glib.h>

#include "io/libmhd.h"
#include "io/server.h"

/* libmicrohttpd has one block of memory for each connection. It holds the request's headers, an
 * index of them and of the cookies and query parameters, and then the reply's headers. */
enum { INDEX_SIZE = 8 << 10, REPLY_HEADERS_LIMIT = 8 << 10 };

/* All of a server's connections share this. */
struct connections {
  uv_loop_t *loop;
  struct server_options options;
  /* After a connection is resumed libmicrohttpd must run, but no descriptor becomes ready. */
  void (*resumed)(struct server *server);
  struct server *server;
  GQueue open;
  GQueue lingering;
  size_t bodies_size;
  bool draining;
  int64_t grace_us;
  bool stopping;
};

/* These are libmicrohttpd's callbacks, in the order of their calls. The context is a struct
 * connections. */
void connection_on_change(void *context, struct MHD_Connection *handle, void **slot,
                          enum MHD_ConnectionNotificationCode change);
void *connection_on_target(void *context, const char *target, struct MHD_Connection *handle);
enum MHD_Result connection_on_request(void *context, struct MHD_Connection *handle, const char *url,
                                      const char *method, const char *version, const char *data,
                                      size_t *size, void **slot);
void connection_on_completed(void *context, struct MHD_Connection *handle, void **slot,
                             enum MHD_RequestTerminationCode how);

/* Has each connection close after its next reply, or after grace_us without a request. */
void connections_drain(struct connections *all, int64_t grace_us);
/* Answers each request that the owner still holds, and any that comes later, with a 503. */
void connections_abandon(struct connections *all);
