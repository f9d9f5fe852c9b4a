#include "io/background.h"

#include <errno.h>
#include <poll.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/thread.h"
#include "io/poller.h"

/* The thread and the caller each hold a reference. */
struct background {
  struct background_call call;
  int finished; /* This eventfd becomes readable once `run` has returned. */
  struct poller *poller;
  atomic_bool has_run; /* Whoever sees this set also sees all that `run` wrote. */
};

static void clear(void *context) {
  struct background *background = context;
  background->call.free(background->call.data);
  close(background->finished);
}

static void *run(void *context) {
  struct background *background = context;
  background->call.run(background->call.data);
  background->has_run = true;
  eventfd_write(background->finished, 1);
  g_atomic_rc_box_release_full(background, clear);
  return NULL;
}

static void on_finished(void *context, int fd, int events) {
  const struct background *background = context;
  if (background->has_run) background->call.done(background->call.context);
}

struct background *background_start(uv_loop_t *loop, struct background_call call,
                                    struct error *err) {
  int finished = eventfd(0, EFD_CLOEXEC);
  if (finished < 0) {
    error_set(err, ERROR_OUTSIDE, "%s", g_strerror(errno));
    call.free(call.data);
    return NULL;
  }
  struct background *background = g_atomic_rc_box_new(struct background);
  *background =
      (struct background){call, finished, poller_new(loop, finished, on_finished, background)};
  poller_want(background->poller, UV_READABLE);
  g_thread_unref(thread_start("background", run, g_atomic_rc_box_acquire(background)));
  return background;
}

void background_await(const struct background *background, int64_t until_us) {
  struct pollfd finished = {background->finished, POLLIN};
  while (poll(&finished, 1, (int)(clock_left_us(until_us) / MILLISECOND)) < 0 && errno == EINTR)
    continue;
}

void background_free(struct background *background) {
  if (background == NULL) return;
  poller_free(background->poller);
  g_atomic_rc_box_release_full(background, clear);
}
