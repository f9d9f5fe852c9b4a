#include "io/server.h"

#include <errno.h>
#include <limits.h>

#include "io/acceptor.h"
#include "io/connection.h"
#include "io/poller.h"
#include "io/refusal.h"

LIBRARY_DEFINE(libmhd, LIBMHD_FUNCTIONS, "serving HTTP")

/* libmicrohttpd takes one step with each connection in a run, and a reply takes a few. */
enum { RUNS_AT_ONCE = 4 };

struct server {
  uv_idle_t busy; /* It runs while libmicrohttpd has work that no descriptor will report. */
  struct MHD_Daemon *daemon;
  struct poller *poller;
  struct acceptor *acceptor; /* This is NULL once the server drains. */
  struct connections connections;
  void (*drained)(void *context);
};

/* Returns whether there is more to do at once. */
static bool run_daemon(struct server *server) {
  for (int i = 0; i < RUNS_AT_ONCE; i++) {
    MHD_UNSIGNED_LONG_LONG wait_ms = 0;
    libmhd.run(server->daemon);
    if (libmhd.get_timeout(server->daemon, &wait_ms) == MHD_NO || wait_ms > 0) return false;
  }
  return true;
}

static void on_busy(uv_idle_t *busy) {
  struct server *server = busy->data;
  uv_idle_stop(busy);
  if (run_daemon(server)) uv_idle_start(busy, on_busy);
  if (server->drained != NULL && g_queue_is_empty(&server->connections.open)) {
    void (*drained)(void *) = server->drained;
    server->drained = NULL;
    drained(server->connections.options.context);
  }
}

static void run_soon(struct server *server) {
  uv_idle_start(&server->busy, on_busy);
}

static void on_ready(void *context, int fd, int events) {
  struct server *server = context;
  on_busy(&server->busy);
}

static bool may_accept(void *context) {
  const struct server_options *options = &((struct server *)context)->connections.options;
  return options->may_accept == NULL || options->may_accept(options->context);
}

/* libmicrohttpd could accept by itself, but could neither pause nor say why it turns one away. */
static void on_accepted(void *context, int fd, const struct sockaddr *peer, socklen_t size) {
  struct server *server = context;
  struct connections *all = &server->connections;
  if (all->open.length < all->options.limits.connections) {
    libmhd.add_connection(server->daemon, fd, peer, size); /* It closes fd if it fails. */
  } else {
    refusal_send(fd, MHD_HTTP_SERVICE_UNAVAILABLE, "too many connections; try again");
    refusal_linger(&all->lingering, all->loop, fd);
  }
}

static bool start_daemon(struct server *server, struct error *err) {
  struct connections *all = &server->connections;
  size_t memory = all->options.limits.header_size + INDEX_SIZE + REPLY_HEADERS_LIMIT;
  // clang-format off
  server->daemon = libmhd.start_daemon(
      MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET | MHD_ALLOW_SUSPEND_RESUME, 0, NULL, NULL,
      connection_on_request, all,
      MHD_OPTION_NOTIFY_CONNECTION, connection_on_change, all,
      MHD_OPTION_URI_LOG_CALLBACK, connection_on_target, all,
      MHD_OPTION_NOTIFY_COMPLETED, connection_on_completed, all,
      MHD_OPTION_CONNECTION_MEMORY_LIMIT, memory,
      MHD_OPTION_CONNECTION_LIMIT, UINT_MAX,
      MHD_OPTION_END);
  // clang-format on
  if (server->daemon == NULL) {
    return error_set(err, ERROR_OUTSIDE, "cannot start the HTTP server: %s", g_strerror(errno));
  }
  int fd = libmhd.get_daemon_info(server->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
  server->poller = poller_new(all->loop, fd, on_ready, server);
  poller_want(server->poller, UV_READABLE);
  return true;
}

struct server *server_new(uv_loop_t *loop, int listener, const struct server_options *options,
                          struct error *err) {
  if (!libmhd_load(err)) return NULL;
  struct server *server = g_new(struct server, 1);
  *server = (struct server){.busy.data = server, .connections = {loop, *options, run_soon, server}};
  uv_idle_init(loop, &server->busy);
  server->acceptor = acceptor_new(loop, listener, may_accept, on_accepted, server, err);
  if (server->acceptor == NULL || !start_daemon(server, err)) {
    server_free(server);
    return NULL;
  }
  return server;
}

int server_count_connections(const struct server *server) {
  return (int)server->connections.open.length;
}

void server_drain(struct server *server, int64_t grace_us, void (*drained)(void *context)) {
  g_clear_pointer(&server->acceptor, acceptor_free);
  connections_drain(&server->connections, grace_us);
  server->drained = drained;
  run_soon(server);
}

static void on_closed(uv_handle_t *busy) {
  g_free(busy->data);
}

void server_free(struct server *server) {
  if (server == NULL) return;
  acceptor_free(server->acceptor);
  poller_free(server->poller);
  if (server->daemon != NULL) {
    /* libmicrohttpd cannot stop while a connection is suspended. */
    connections_abandon(&server->connections);
    run_daemon(server);
    libmhd.stop_daemon(server->daemon);
  }
  refusal_close_all(&server->connections.lingering);
  uv_close((uv_handle_t *)&server->busy, on_closed);
}
