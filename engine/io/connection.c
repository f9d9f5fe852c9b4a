#include "io/connection.h"

#include <assert.h>
#include <fcntl.h>

#include "io/refusal.h"
#include "io/timeout.h"

/* A client must send or receive this much of a body within each limits.slow_us. */
enum { SLOW_SIZE = 64 << 10 };
/* libmicrohttpd needs this much memory for each entry of its index, and for the lines that it adds
 * to a reply. */
enum { ENTRY_SIZE = 64, OWN_LINES_SIZE = 256 };

static const char STOPPING[] = "the server is stopping";

/*  FRESH --> HEADERS --> BODY --> HANDLING --> REPLYING --> IDLE --> HEADERS ...
 *               |                                 ^
 *               +----------- refused -------------+
 *
 * The client has a time limit in each state but HANDLING, where the server's owner has the request.
 * Past a limit the connection is DROPPED, and waits for libmicrohttpd to close it. An IDLE
 * connection whose next request has arrived unread at its limit becomes FRESH again. libmicrohttpd
 * reports the end of a request that broke off as it does any other, so IDLE can follow any state
 * but DROPPED. */
enum state { FRESH, HEADERS, BODY, HANDLING, REPLYING, IDLE, DROPPED };

struct connection {
  struct server_request request; /* It is first, so a request's address is its connection's. */
  GList link;
  struct connections *all;
  struct MHD_Connection *handle;
  int fd;
  char peer[INET6_ADDRSTRLEN];
  enum state state;
  struct timeout *timeout;
  bool has_unread_input; /* The request was refused while the client may still be sending. */

  char *target;
  GArray *headers;
  GString *body; /* This is NULL until some of the body has come. */
  struct MHD_Response *response;
  int status;
};

static struct connection *connection_of(struct MHD_Connection *handle) {
  return libmhd.get_connection_info(handle, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

static void enter(struct connection *connection, enum state state, int64_t limit_us) {
  enum state from = connection->state;
  assert(from != DROPPED || state == DROPPED);
  assert(state != BODY || from == HEADERS || from == BODY);
  assert(state != HANDLING || from == BODY);
  assert(state != REPLYING || from == HEADERS || from == HANDLING);
  connection->state = state;
  timeout_start(connection->timeout, limit_us);
}

static void free_body(struct connection *connection) {
  if (connection->body == NULL) return;
  assert(connection->all->bodies_size >= connection->body->len);
  connection->all->bodies_size -= connection->body->len;
  g_string_free(g_steal_pointer(&connection->body), TRUE);
}

/* Refusing */

static void drop(struct connection *connection, int status, const char *message) {
  refusal_send(connection->fd, status, message);
  connection->has_unread_input = true;
  enter(connection, DROPPED, connection->all->options.limits.slow_us);
}

static void on_timeout(void *context) {
  struct connection *connection = context;
  char byte = 0;
  if (connection->state == IDLE && recv(connection->fd, &byte, 1, MSG_PEEK) > 0) {
    /* A request has arrived just in time. */
    enter(connection, FRESH, connection->all->options.limits.slow_us);
    return;
  }
  if (connection->state == HEADERS || connection->state == BODY) {
    drop(connection, MHD_HTTP_REQUEST_TIMEOUT, "the request came too slowly");
  }
  connection->state = DROPPED;
  shutdown(connection->fd, SHUT_RDWR); /* libmicrohttpd sees the end, and closes it */
}

/* Returns whether `more` bytes of body are within the limits, and drops the connection if not. */
static bool body_fits(struct connection *connection, uint64_t more) {
  const struct server_limits *limits = &connection->all->options.limits;
  if (more > limits->body_size - connection->request.body.size) {
    g_autofree char *message =
        g_strdup_printf("the body is over the limit of %zu bytes", limits->body_size);
    drop(connection, MHD_HTTP_CONTENT_TOO_LARGE, message);
  } else if (more > limits->bodies_size - connection->all->bodies_size) {
    drop(connection, MHD_HTTP_SERVICE_UNAVAILABLE, "too many large requests at once; try again");
  }
  return connection->state != DROPPED;
}

/* When its memory runs out, libmicrohttpd 0.9.75 leaves a request unanswered, even one that has
 * been carried out by then. */
static bool index_fits(struct connection *connection, size_t text_size, size_t entries) {
  size_t room = connection->all->options.limits.header_size + INDEX_SIZE - OWN_LINES_SIZE;
  if (text_size + entries * ENTRY_SIZE <= room) return true;
  drop(connection, MHD_HTTP_REQUEST_HEADER_FIELDS_TOO_LARGE,
       "the request has too many query parameters, headers or cookies");
  return false;
}

static bool headers_fit(struct connection *connection) {
  size_t limit = connection->all->options.limits.header_size;
  const union MHD_ConnectionInfo *info =
      libmhd.get_connection_info(connection->handle, MHD_CONNECTION_INFO_REQUEST_HEADER_SIZE);
  if (info->header_size <= limit) {
    /* libmicrohttpd makes a copy of the cookies. */
    const char *cookies = server_header(&connection->request, "Cookie");
    int entries = libmhd.get_connection_values(
        connection->handle, MHD_HEADER_KIND | MHD_COOKIE_KIND | MHD_GET_ARGUMENT_KIND, NULL, NULL);
    return index_fits(connection, info->header_size + (cookies != NULL ? strlen(cookies) : 0),
                      (size_t)entries);
  }
  g_autofree char *message = g_strdup_printf("the headers are over the limit of %zu bytes", limit);
  drop(connection, MHD_HTTP_REQUEST_HEADER_FIELDS_TOO_LARGE, message);
  return false;
}

/* libmicrohttpd 0.9.75 takes the first length that it knows, or none. A proxy may have taken
 * another, and the rest of the body would then be read as the next request. */
static bool is_framed(struct connection *connection) {
  const char *fault = NULL;
  int lengths = 0;
  for (size_t i = 0; i < connection->request.header_count; i++) {
    const struct header *header = &connection->request.headers[i];
    bool is_coding = g_ascii_strcasecmp(header->name, "Transfer-Encoding") == 0;
    lengths += is_coding || g_ascii_strcasecmp(header->name, "Content-Length") == 0;
    if (!header_is_token(header->name)) fault = "a header's name is not one word";
    if (is_coding && g_ascii_strcasecmp(header->value, "chunked") != 0) {
      fault = "the only Transfer-Encoding is chunked";
    }
  }
  if (lengths > 1) fault = "give one Content-Length or one Transfer-Encoding";
  if (fault != NULL) drop(connection, MHD_HTTP_BAD_REQUEST, fault);
  return fault == NULL;
}

/* Reading a request */

void *connection_on_target(void *context, const char *target, struct MHD_Connection *handle) {
  struct connection *connection = connection_of(handle);
  g_free(connection->target);
  connection->target = g_strdup(target);
  size_t parameters = 0;
  for (const char *at = strchr(target, '?'); at != NULL; at = strchr(at + 1, '&')) parameters++;
  if (connection->state != DROPPED && index_fits(connection, strlen(target), parameters)) {
    enter(connection, HEADERS, connection->all->options.limits.slow_us);
  }
  return connection;
}

static enum MHD_Result add_header(void *headers, enum MHD_ValueKind kind, const char *name,
                                  const char *value) {
  struct header header = {name, value != NULL ? value : ""};
  g_array_append_val((GArray *)headers, header);
  return MHD_YES;
}

const char *server_header(const struct server_request *request, const char *name) {
  const struct connection *connection = (const struct connection *)request;
  return libmhd.lookup_connection_value(connection->handle, MHD_HEADER_KIND, name);
}

static void take_headers(struct connection *connection, const char *method) {
  const struct server_options *options = &connection->all->options;
  if (!headers_fit(connection)) return;

  char *query = strchrnul(connection->target, '?');
  if (*query == '?') *query++ = '\0';
  GArray *headers = g_array_set_size(connection->headers, 0);
  libmhd.get_connection_values(connection->handle, MHD_HEADER_KIND, add_header, headers);
  connection->request = (struct server_request){.method = method,
                                                .path = connection->target,
                                                .query = query,
                                                .peer = connection->peer,
                                                .headers = (void *)headers->data,
                                                .header_count = headers->len,
                                                .body = {"", 0}};
  if (!is_framed(connection)) return;
  if (options->admit != NULL) options->admit(options->context, &connection->request);
  if (connection->state != HEADERS) return; /* The owner has refused the request. */

  const char *announced = server_header(&connection->request, "Content-Length");
  if (announced == NULL || body_fits(connection, g_ascii_strtoull(announced, NULL, 10))) {
    enter(connection, BODY, options->limits.slow_us);
  }
}

static void take_body(struct connection *connection, struct bytes bytes) {
  if (!body_fits(connection, bytes.size)) return;
  if (connection->body == NULL) connection->body = g_string_sized_new(bytes.size);
  GString *body = connection->body;
  if ((body->len + bytes.size) / SLOW_SIZE > body->len / SLOW_SIZE) {
    enter(connection, BODY, connection->all->options.limits.slow_us);
  }
  g_string_append_len(body, bytes.data, (gssize)bytes.size);
  connection->all->bodies_size += bytes.size;
  connection->request.body = bytes_in_string(body);
}

/* libmicrohttpd calls this with the headers, with each piece of the body, at the body's end, and
 * again once there is a reply. */
enum MHD_Result connection_on_request(void *context, struct MHD_Connection *handle, const char *url,
                                      const char *method, const char *version, const char *data,
                                      size_t *size, void **slot) {
  struct connection *connection = *slot;
  const struct server_options *options = &connection->all->options;
  bool waiting = connection->state == HEADERS || connection->state == BODY;
  if (waiting && connection->all->stopping) {
    drop(connection, MHD_HTTP_SERVICE_UNAVAILABLE, STOPPING);
  } else if (connection->state == HEADERS) {
    take_headers(connection, method);
  } else if (connection->state == BODY && *size > 0) {
    take_body(connection, (struct bytes){data, *size});
    *size = 0;
  } else if (connection->state == BODY) {
    enter(connection, HANDLING, NEVER);
    libmhd.suspend_connection(handle);
    options->handle(options->context, &connection->request);
    return MHD_YES;
  }
  if (connection->state == DROPPED) return MHD_NO;
  if (connection->response == NULL) return MHD_YES;

  struct MHD_Response *response = g_steal_pointer(&connection->response);
  if (connection->all->draining ||
      (options->should_close != NULL && options->should_close(options->context))) {
    libmhd.add_response_header(response, "Connection", "close");
  }
  enum MHD_Result result = libmhd.queue_response(handle, (unsigned)connection->status, response);
  libmhd.destroy_response(response);
  return result;
}

/* Replying */

bool server_check_reply(const struct server_reply *reply, struct error *err) {
  if (reply->status < 200 || reply->status > 599) {
    return error_set(err, ERROR_INVALID, "the status must be from 200 to 599, not %d",
                     reply->status);
  }
  size_t size = 0;
  for (size_t i = 0; i < reply->header_count; i++) {
    size += strlen(reply->headers[i].name) + strlen(reply->headers[i].value) + strlen(": \r\n");
  }
  if (size > REPLY_HEADERS_LIMIT) {
    return error_set(err, ERROR_INVALID, "the reply's headers are over the limit of %d bytes",
                     REPLY_HEADERS_LIMIT);
  }
  return headers_check(reply->headers, reply->header_count, err);
}

bool server_reply(struct server_request *request, const struct server_reply *reply,
                  struct error *err) {
  struct connection *connection = (struct connection *)request;
  assert(connection->state == HEADERS || connection->state == HANDLING);
  if (!server_check_reply(reply, err)) return false;

  connection->status = reply->status;
  connection->response = libmhd.create_response_from_buffer(
      reply->body.size, (void *)reply->body.data, MHD_RESPMEM_MUST_COPY);
  if (connection->response == NULL) g_error("out of memory");
  for (size_t i = 0; i < reply->header_count; i++) {
    /* libmicrohttpd leaves out a header that is empty; to HTTP, a space is the same value. */
    const char *value = reply->headers[i].value;
    libmhd.add_response_header(connection->response, reply->headers[i].name,
                               *value != '\0' ? value : " ");
  }
  free_body(connection);
  connection->has_unread_input = connection->state == HEADERS;
  if (connection->state == HANDLING) {
    libmhd.resume_connection(connection->handle);
    connection->all->resumed(connection->all->server);
  }
  int64_t pieces = 1 + (int64_t)(reply->body.size / SLOW_SIZE);
  enter(connection, REPLYING, pieces * connection->all->options.limits.slow_us);
  return true;
}

void server_reply_error(struct server_request *request, int status, const char *message) {
  static const struct header headers[] = {{"Content-Type", "application/json"},
                                          {"WWW-Authenticate", "Bearer"}};
  g_autoptr(GString) body = refusal_json(message);
  struct server_reply reply = {.status = status,
                               .headers = headers,
                               .header_count = status == MHD_HTTP_UNAUTHORIZED ? 2 : 1,
                               .body = {body->str, body->len}};
  struct error err;
  if (!server_reply(request, &reply, &err)) g_error("%s", err.message);
}

static void await_next(struct connection *connection) {
  const struct connections *all = connection->all;
  enter(connection, IDLE, all->draining ? all->grace_us : all->options.limits.idle_us);
}

void connection_on_completed(void *context, struct MHD_Connection *handle, void **slot,
                             enum MHD_RequestTerminationCode how) {
  struct connection *connection = connection_of(handle);
  free_body(connection);
  if (connection->state != DROPPED) await_next(connection);
}

/* Opening and closing */

static struct connection *connection_new(struct connections *all, struct MHD_Connection *handle) {
  struct connection *connection = g_new(struct connection, 1);
  *connection = (struct connection){
      .link.data = connection,
      .all = all,
      .handle = handle,
      .fd = libmhd.get_connection_info(handle, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd,
      .timeout = timeout_new(all->loop, on_timeout, connection),
      .headers = g_array_new(FALSE, FALSE, sizeof(struct header))};
  uv_ip_name(libmhd.get_connection_info(handle, MHD_CONNECTION_INFO_CLIENT_ADDRESS)->client_addr,
             connection->peer, sizeof connection->peer);
  g_queue_push_tail_link(&all->open, &connection->link);
  enter(connection, FRESH, all->options.limits.slow_us);
  return connection;
}

static void connection_free(struct connection *connection) {
  struct connections *all = connection->all;
  int fd = connection->has_unread_input ? fcntl(connection->fd, F_DUPFD_CLOEXEC, 0) : -1;
  if (fd >= 0) refusal_linger(&all->lingering, all->loop, fd);
  g_queue_unlink(&all->open, &connection->link);
  g_clear_pointer(&connection->response, libmhd.destroy_response);
  free_body(connection);
  g_array_unref(connection->headers);
  g_free(connection->target);
  timeout_free(connection->timeout);
  g_free(connection);
}

void connection_on_change(void *context, struct MHD_Connection *handle, void **slot,
                          enum MHD_ConnectionNotificationCode change) {
  if (change == MHD_CONNECTION_NOTIFY_STARTED) {
    *slot = connection_new(context, handle);
  } else {
    connection_free(*slot);
  }
}

void connections_drain(struct connections *all, int64_t grace_us) {
  all->draining = true;
  all->grace_us = grace_us;
  for (GList *link = all->open.head; link != NULL; link = link->next) {
    struct connection *connection = link->data;
    if (connection->state == IDLE) await_next(connection);
  }
}

void connections_abandon(struct connections *all) {
  all->draining = all->stopping = true;
  for (GList *link = all->open.head; link != NULL; link = link->next) {
    struct connection *connection = link->data;
    if (connection->state == HANDLING) {
      server_reply_error(&connection->request, MHD_HTTP_SERVICE_UNAVAILABLE, STOPPING);
    }
  }
}
