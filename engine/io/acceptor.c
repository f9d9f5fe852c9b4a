#include "io/acceptor.h"

#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include "base/clock.h"
#include "io/poller.h"
#include "io/timeout.h"

/* Taking only a few in each iteration of the loop leaves the other processes their share of a
 * burst. */
enum { ACCEPTS_AT_ONCE = 8 };
enum { DEFER_S = 1 };
#define PAUSE_US (20 * MILLISECOND)

struct acceptor {
  struct poller *poller;
  struct timeout *pause;
  acceptor_allows *allows;
  acceptor_take *take;
  void *context;
};

static void resume_accepting(void *context) {
  struct acceptor *acceptor = context;
  poller_want(acceptor->poller, UV_READABLE);
}

/* The socket stays ready while a connection waits, so watching it meanwhile would spin. */
static void pause_accepting(struct acceptor *acceptor) {
  poller_want(acceptor->poller, 0);
  timeout_start(acceptor->pause, PAUSE_US);
}

static void on_ready(void *context, int listener, int events) {
  struct acceptor *acceptor = context;
  for (int i = 0; i < ACCEPTS_AT_ONCE; i++) {
    if (!acceptor->allows(acceptor->context)) {
      pause_accepting(acceptor);
      return;
    }
    struct sockaddr_storage peer;
    socklen_t size = sizeof peer;
    int fd = accept4(listener, (struct sockaddr *)&peer, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd >= 0) {
      acceptor->take(acceptor->context, fd, (struct sockaddr *)&peer, size);
    } else if (errno == EAGAIN) {
      return;
    } else if (errno != ECONNABORTED) {
      pause_accepting(acceptor); /* The process has run out of descriptors or memory. */
      return;
    }
  }
}

struct acceptor *acceptor_new(uv_loop_t *loop, int listener, acceptor_allows *allows,
                              acceptor_take *take, void *context, struct error *err) {
  int fd = fcntl(listener, F_DUPFD_CLOEXEC, 0);
  if (fd < 0) {
    error_set(err, ERROR_OUTSIDE, "cannot use the listening socket: %s", g_strerror(errno));
    return NULL;
  }
  /* A connection is offered only once its request is there, or after this long. So it goes to a
   * process that is free then, and not to one that a job has tied up since it connected. */
  int defer_s = DEFER_S;
  setsockopt(fd, IPPROTO_TCP, TCP_DEFER_ACCEPT, &defer_s, sizeof defer_s);
  struct acceptor *acceptor = g_new(struct acceptor, 1);
  *acceptor = (struct acceptor){.poller = poller_new(loop, fd, on_ready, acceptor),
                                .pause = timeout_new(loop, resume_accepting, acceptor),
                                .allows = allows,
                                .take = take,
                                .context = context};
  resume_accepting(acceptor);
  return acceptor;
}

void acceptor_free(struct acceptor *acceptor) {
  if (acceptor == NULL) return;
  timeout_free(acceptor->pause);
  poller_close(acceptor->poller);
  g_free(acceptor);
}
