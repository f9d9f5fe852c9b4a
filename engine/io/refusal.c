#include "io/refusal.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "io/libmhd.h"
#include "io/poller.h"
#include "io/timeout.h"

enum { MOST_LINGERING = 128, DISCARD_SIZE = 1 << 20 };
#define LINGER_US (2 * SECOND)

struct lingerer {
  GList link;
  GQueue *list;
  struct poller *poller;
  struct timeout *timeout;
};

GString *refusal_json(const char *message) {
  GString *json = g_string_new("{\"error\":");
  text_append_json(json, bytes_of(message));
  return g_string_append(json, "}\n");
}

void refusal_send(int fd, int status, const char *message) {
  g_autoptr(GString) body = refusal_json(message);
  g_autofree char *reply = g_strdup_printf(
      "HTTP/1.1 %d %s\r\nConnection: close\r\nContent-Type: application/json\r\n"
      "Content-Length: %zu\r\n\r\n%s",
      status, libmhd.get_reason_phrase_for((unsigned)status), body->len, body->str);
  send(fd, reply, strlen(reply), MSG_NOSIGNAL | MSG_DONTWAIT);
}

static void linger_end(void *context) {
  struct lingerer *lingerer = context;
  g_queue_unlink(lingerer->list, &lingerer->link);
  timeout_free(lingerer->timeout);
  poller_close(lingerer->poller);
  g_free(lingerer);
}

static void discard(void *context, int fd, int events) {
  ssize_t count = recv(fd, NULL, DISCARD_SIZE, MSG_TRUNC);
  if (count == 0 || (count < 0 && errno != EAGAIN)) linger_end(context);
}

void refusal_linger(GQueue *lingering, uv_loop_t *loop, int fd) {
  if (lingering->length >= MOST_LINGERING) {
    close(fd);
    return;
  }
  shutdown(fd, SHUT_WR);
  struct lingerer *lingerer = g_new(struct lingerer, 1);
  *lingerer = (struct lingerer){.link.data = lingerer,
                                .list = lingering,
                                .poller = poller_new(loop, fd, discard, lingerer),
                                .timeout = timeout_new(loop, linger_end, lingerer)};
  g_queue_push_tail_link(lingering, &lingerer->link);
  poller_want(lingerer->poller, UV_READABLE);
  timeout_start(lingerer->timeout, LINGER_US);
}

void refusal_close_all(GQueue *lingering) {
  while (!g_queue_is_empty(lingering)) linger_end(g_queue_peek_head(lingering));
}
