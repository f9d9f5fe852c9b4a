#include "io/timer.h"

#include <errno.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "base/clock.h"

struct timers {
  uv_poll_t poll;
  int fd;
  int64_t armed_us;
  GSequence *order;
};

static int compare(const void *a, const void *b, void *unused) {
  int64_t difference = ((const struct timer *)a)->at_us - ((const struct timer *)b)->at_us;
  return (difference > 0) - (difference < 0);
}

static struct timer *earliest(const struct timers *timers) {
  GSequenceIter *first = g_sequence_get_begin_iter(timers->order);
  return g_sequence_iter_is_end(first) ? NULL : g_sequence_get(first);
}

/* The timerfd is only ever brought forward, since firing for nothing costs less than moving it. */
static void arm(struct timers *timers, int64_t at_us) {
  if (at_us >= timers->armed_us) return;
  timers->armed_us = at_us;
  /* The time is relative, since libfaketime moves an absolute time even on the monotonic clock. */
  int64_t in_us = clock_left_us(at_us) + 1; /* Zero would disarm it. */
  struct itimerspec alarm = {.it_value = {in_us / SECOND, in_us % SECOND * 1000}};
  timerfd_settime(timers->fd, 0, &alarm, NULL);
}

static void on_expired(uv_poll_t *poll, int status, int events) {
  struct timers *timers = poll->data;
  uint64_t count;
  if (read(timers->fd, &count, sizeof count) < 0) return;
  timers->armed_us = NEVER;
  int64_t now_us = clock_steady_us();
  struct timer *timer;
  while ((timer = earliest(timers)) != NULL && timer->at_us <= now_us) {
    timer_stop(timer);
    if (timer->fire != NULL) timer->fire(timer->context);
  }
  if (timer != NULL) arm(timers, timer->at_us);
}

struct timers *timers_new(uv_loop_t *loop, struct error *err) {
  int fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
  if (fd < 0) {
    error_set(err, ERROR_OUTSIDE, "cannot create a timer: %s", g_strerror(errno));
    return NULL;
  }
  struct timers *timers = g_new(struct timers, 1);
  *timers = (struct timers){.fd = fd, .armed_us = NEVER, .order = g_sequence_new(NULL)};
  uv_poll_init(loop, &timers->poll, fd);
  timers->poll.data = timers;
  uv_poll_start(&timers->poll, UV_READABLE, on_expired);
  return timers;
}

static void finish(uv_handle_t *handle) {
  struct timers *timers = handle->data;
  for (struct timer *timer; (timer = earliest(timers)) != NULL;) timer_stop(timer);
  g_sequence_free(timers->order);
  close(timers->fd);
  g_free(timers);
}

void timers_free(struct timers *timers) {
  if (timers != NULL) uv_close((uv_handle_t *)&timers->poll, finish);
}

void timer_set(struct timers *timers, struct timer *timer, int64_t at_us) {
  timer->at_us = at_us;
  if (timer->place != NULL) {
    g_sequence_sort_changed(timer->place, compare, NULL);
  } else {
    timer->place = g_sequence_insert_sorted(timers->order, timer, compare, NULL);
  }
  arm(timers, at_us);
}

void timer_stop(struct timer *timer) {
  if (timer->place != NULL) g_sequence_remove(timer->place);
  timer->place = NULL;
}
