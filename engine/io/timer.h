/* timer.h: timers on a libuv loop that are exact to the microsecond, where libuv's own round to
 * milliseconds. They are plain values: they can be part of anything, and need no closing. */
#pragma once

#include <glib.h>
#include <stdint.h>
#include <uv.h>

#include "base/error.h"

struct timers;

struct timer {
  void (*fire)(void *context); /* If it is NULL, the timer only wakes the loop. */
  void *context;
  int64_t at_us;
  GSequenceIter *place; /* It is NULL unless the timer is set. */
};

struct timers *timers_new(uv_loop_t *loop, struct error *err);
/* The loop must run once more, to finish it. */
void timers_free(struct timers *timers);

/* `at_us` is steady time. Setting a timer again moves it. */
void timer_set(struct timers *timers, struct timer *timer, int64_t at_us);
void timer_stop(struct timer *timer);
