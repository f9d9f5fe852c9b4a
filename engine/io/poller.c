#include "io/poller.h"

#include <glib.h>
#include <unistd.h>

struct poller {
  uv_poll_t handle; /* It comes first, so that freeing it frees the poller. */
  int fd;
  int wanted;
  poller_ready *ready;
  void *context;
};

static void on_event(uv_poll_t *handle, int status, int events) {
  struct poller *poller = (struct poller *)handle;
  if (status < 0) {
    events = poller->wanted;
    uv_poll_start(handle, events, on_event); /* libuv stops watching at an error. */
  }
  poller->ready(poller->context, poller->fd, events);
}

struct poller *poller_new(uv_loop_t *loop, int fd, poller_ready *ready, void *context) {
  struct poller *poller = g_new(struct poller, 1);
  *poller = (struct poller){.fd = fd, .ready = ready, .context = context};
  int status = uv_poll_init(loop, &poller->handle, fd);
  if (status != 0) g_error("cannot watch descriptor %d: %s", fd, uv_strerror(status));
  return poller;
}

void poller_want(struct poller *poller, int events) {
  if (events == poller->wanted) return;
  poller->wanted = events;
  uv_poll_start(&poller->handle, events, on_event);
}

static void on_closed(uv_handle_t *handle) {
  g_free(handle);
}

void poller_free(struct poller *poller) {
  if (poller != NULL) uv_close((uv_handle_t *)&poller->handle, on_closed);
}

void poller_close(struct poller *poller) {
  if (poller == NULL) return;
  int fd = poller->fd;
  poller_free(poller);
  close(fd);
}
