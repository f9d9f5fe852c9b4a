#include "io/acceptor.h"

#include <errno.h>
#include <fcntl.h>
#include <glib.h>

#include "base/clock.h"
#include "io/poller.h"
#include "io/timeout.h"

/* Taking only a few in each turn of the loop leaves the other processes their share of a burst. */
enum { ACCEPTS_A_TURN = 8 };

struct acceptor {
  struct poller *poller;
  struct timeout *rest;
  bool paused;
  acceptor_take *take;
  void *context;
};

static void watch(void *context) {
  struct acceptor *acceptor = context;
  poller_want(acceptor->poller, acceptor->paused ? 0 : UV_READABLE);
}

static void on_ready(void *context, int listener, int events) {
  struct acceptor *acceptor = context;
  for (int i = 0; i < ACCEPTS_A_TURN; i++) {
    struct sockaddr_storage peer;
    socklen_t size = sizeof peer;
    int fd = accept4(listener, (struct sockaddr *)&peer, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd >= 0) {
      acceptor->take(acceptor->context, fd, (struct sockaddr *)&peer, size);
    } else if (errno == EAGAIN) {
      return;
    } else if (errno != ECONNABORTED) {
      /* Out of descriptors or memory. The socket stays ready, so asking again would spin. */
      poller_want(acceptor->poller, 0);
      timeout_start(acceptor->rest, 100 * MILLISECOND);
      return;
    }
  }
}

struct acceptor *acceptor_new(uv_loop_t *loop, int listener, acceptor_take *take, void *context,
                              struct error *err) {
  int fd = fcntl(listener, F_DUPFD_CLOEXEC, 0);
  if (fd < 0) {
    error_set(err, ERROR_OUTSIDE, "cannot use the listening socket: %s", g_strerror(errno));
    return NULL;
  }
  struct acceptor *acceptor = g_new(struct acceptor, 1);
  *acceptor = (struct acceptor){.poller = poller_new(loop, fd, on_ready, acceptor),
                                .rest = timeout_new(loop, watch, acceptor),
                                .take = take,
                                .context = context};
  watch(acceptor);
  return acceptor;
}

void acceptor_pause(struct acceptor *acceptor, bool paused) {
  acceptor->paused = paused;
  watch(acceptor);
}

void acceptor_free(struct acceptor *acceptor) {
  if (acceptor == NULL) return;
  timeout_free(acceptor->rest);
  poller_close(acceptor->poller);
  g_free(acceptor);
}
