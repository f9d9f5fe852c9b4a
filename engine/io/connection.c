#include "io/connection.h"

#include <assert.h>
#include <fcntl.h>

#include "io/refusal.h"
#include "io/timeout.h"

enum { SLOW_SIZE = 64 << 10 }; /* what a client must move in each limits.slow_us */
/* What libmicrohttpd needs for each entry of its index, and for the lines that it adds to a reply.
 */
enum { ENTRY_SIZE = 64, OWN_LINES_SIZE = 256 };

static const char STOPPING[] = "the server is stopping";

/*  FRESH --> HEADERS --> BODY --> HELD --> REPLYING --> IDLE --> HEADERS ...
 *               |                             ^
 *               +--------- refused -----------+
 *
 * The client has a time limit in each state but HELD, where the owner has the request. Past a
 * limit the connection is DROPPED, and waits for libmicrohttpd to close it. */
enum state { FRESH, HEADERS, BODY, HELD, REPLYING, IDLE, DROPPED };

struct connection {
  struct server_request request; /* first, so that the owner's pointer leads here */
  GList link;
  struct connections *all;
  struct MHD_Connection *handle;
  int fd;
  char peer[INET6_ADDRSTRLEN];
  enum state state;
  struct timeout *timeout;
  bool unread; /* it was refused while the client may still be sending */

  char *target;
  GArray *headers;
  GString *body; /* NULL until some has come */
  struct MHD_Response *response;
  int status;
};

static struct connection *connection_of(struct MHD_Connection *handle) {
  return libmhd.get_connection_info(handle, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

static void enter(struct connection *connection, enum state state, int64_t limit_us) {
  connection->state = state;
  timeout_start(connection->timeout, limit_us);
}

static void free_body(struct connection *connection) {
  if (connection->body == NULL) return;
  connection->all->bodies_size -= connection->body->len;
  g_string_free(g_steal_pointer(&connection->body), TRUE);
}

/* Refusing */

static void drop(struct connection *connection, int status, const char *message) {
  refusal_send(connection->fd, status, message);
  connection->unread = true;
  enter(connection, DROPPED, connection->all->options.limits.slow_us);
}

static void on_timeout(void *context) {
  struct connection *connection = context;
  char byte = 0;
  if (connection->state == IDLE && recv(connection->fd, &byte, 1, MSG_PEEK) > 0) {
    enter(connection, FRESH, connection->all->options.limits.slow_us); /* a request, just in time */
    return;
  }
  if (connection->state == HEADERS || connection->state == BODY) {
    drop(connection, MHD_HTTP_REQUEST_TIMEOUT, "the request came too slowly");
  }
  connection->state = DROPPED;
  shutdown(connection->fd, SHUT_RDWR); /* libmicrohttpd sees the end, and closes it */
}

/* Returns whether `more` bytes of body are within the limits. */
static bool make_room(struct connection *connection, uint64_t more) {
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
    const char *cookies = server_header(&connection->request, "Cookie"); /* which it copies */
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

static void describe_request(struct connection *connection, const char *method) {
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
}

const char *server_header(const struct server_request *request, const char *name) {
  const struct connection *connection = (const struct connection *)request;
  return libmhd.lookup_connection_value(connection->handle, MHD_HEADER_KIND, name);
}

static void take_headers(struct connection *connection, const char *method) {
  const struct server_options *options = &connection->all->options;
  if (!headers_fit(connection)) return;
  describe_request(connection, method);
  if (!is_framed(connection)) return;
  if (options->admit != NULL) options->admit(options->context, &connection->request);
  if (connection->state != HEADERS) return;

  const char *announced = server_header(&connection->request, "Content-Length");
  if (announced == NULL || make_room(connection, g_ascii_strtoull(announced, NULL, 10))) {
    enter(connection, BODY, options->limits.slow_us);
  }
}

static void take_body(struct connection *connection, struct bytes bytes) {
  if (!make_room(connection, bytes.size)) return;
  if (connection->body == NULL) connection->body = g_string_sized_new(bytes.size);
  GString *body = connection->body;
  if ((body->len + bytes.size) / SLOW_SIZE > body->len / SLOW_SIZE) {
    enter(connection, BODY, connection->all->options.limits.slow_us);
  }
  g_string_append_len(body, bytes.data, (gssize)bytes.size);
  connection->all->bodies_size += bytes.size;
  connection->request.body = (struct bytes){body->str, body->len};
}

static void hand_over(struct connection *connection) {
  const struct server_options *options = &connection->all->options;
  enter(connection, HELD, NEVER);
  libmhd.suspend_connection(connection->handle);
  options->handle(options->context, &connection->request);
}

static enum MHD_Result send_response(struct connection *connection) {
  struct MHD_Response *response = g_steal_pointer(&connection->response);
  if (connection->all->draining) libmhd.add_response_header(response, "Connection", "close");
  enum MHD_Result result =
      libmhd.queue_response(connection->handle, (unsigned)connection->status, response);
  libmhd.destroy_response(response);
  return result;
}

/* Called with the headers, with each piece of the body, at its end, and again after a reply. */
enum MHD_Result connection_on_request(void *context, struct MHD_Connection *handle, const char *url,
                                      const char *method, const char *version, const char *data,
                                      size_t *size, void **slot) {
  struct connection *connection = *slot;
  bool waiting = connection->state == HEADERS || connection->state == BODY;
  if (waiting && connection->all->stopping) {
    drop(connection, MHD_HTTP_SERVICE_UNAVAILABLE, STOPPING);
  } else if (connection->state == HEADERS) {
    take_headers(connection, method);
  } else if (connection->state == BODY && *size > 0) {
    take_body(connection, (struct bytes){data, *size});
    *size = 0;
  } else if (connection->state == BODY) {
    hand_over(connection);
    return MHD_YES;
  }
  if (connection->state == DROPPED) return MHD_NO;
  return connection->response != NULL ? send_response(connection) : MHD_YES;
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
  assert(connection->state == HEADERS || connection->state == HELD);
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
  connection->unread = connection->state == HEADERS;
  if (connection->state == HELD) {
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
  int fd = connection->unread ? fcntl(connection->fd, F_DUPFD_CLOEXEC, 0) : -1;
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
    if (connection->state == HELD) {
      server_reply_error(&connection->request, MHD_HTTP_SERVICE_UNAVAILABLE, STOPPING);
    }
  }
}
