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

struct closing {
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
  struct closing *closing = context;
  g_queue_unlink(closing->list, &closing->link);
  timeout_free(closing->timeout);
  poller_close(closing->poller);
  g_free(closing);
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
  struct closing *closing = g_new(struct closing, 1);
  *closing = (struct closing){.link.data = closing,
                              .list = lingering,
                              .poller = poller_new(loop, fd, discard, closing),
                              .timeout = timeout_new(loop, linger_end, closing)};
  g_queue_push_tail_link(lingering, &closing->link);
  poller_want(closing->poller, UV_READABLE);
  timeout_start(closing->timeout, LINGER_US);
}

void refusal_close_all(GQueue *lingering) {
  while (!g_queue_is_empty(lingering)) linger_end(g_queue_peek_head(lingering));
}
