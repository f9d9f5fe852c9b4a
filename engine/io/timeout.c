#include "io/timeout.h"

#include <glib.h>

#include "base/clock.h"

enum { FEWEST_INTERVALS = 8 };

struct timeout {
  uv_timer_t handle;
  int64_t duration_us;
  int64_t left_us;
  void (*expired)(void *context);
  void *context;
};

static void on_interval(uv_timer_t *handle);

static void start_interval(struct timeout *timeout) {
  int64_t interval_us = MIN(timeout->left_us, MIN(timeout->duration_us / FEWEST_INTERVALS, SECOND));
  int64_t interval_ms = MAX(interval_us / MILLISECOND, 1);
  timeout->left_us -= interval_ms * MILLISECOND;
  uv_update_time(timeout->handle.loop);
  uv_timer_start(&timeout->handle, on_interval, (uint64_t)interval_ms, 0);
}

static void on_interval(uv_timer_t *handle) {
  struct timeout *timeout = handle->data;
  if (timeout->left_us > 0) {
    start_interval(timeout);
  } else {
    timeout->expired(timeout->context);
  }
}

struct timeout *timeout_new(uv_loop_t *loop, void (*expired)(void *context), void *context) {
  struct timeout *timeout = g_new(struct timeout, 1);
  *timeout = (struct timeout){.handle.data = timeout, .expired = expired, .context = context};
  uv_timer_init(loop, &timeout->handle);
  return timeout;
}

void timeout_start(struct timeout *timeout, int64_t duration_us) {
  if (duration_us >= NEVER) {
    uv_timer_stop(&timeout->handle);
    return;
  }
  timeout->duration_us = timeout->left_us = duration_us;
  start_interval(timeout);
}

bool timeout_explain(const struct timeout *timeout, struct error *err) {
  return error_set(err, ERROR_OUTSIDE, "timed out after %g s",
                   (double)timeout->duration_us / SECOND);
}

static void on_closed(uv_handle_t *handle) {
  g_free(handle->data);
}

void timeout_free(struct timeout *timeout) {
  if (timeout != NULL) uv_close((uv_handle_t *)&timeout->handle, on_closed);
}
