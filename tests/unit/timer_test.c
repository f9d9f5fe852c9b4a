#include "io/timer.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "base/clock.h"

/* Stands in for GLib's: a clock on which some time passes between any two readings. */
gint64 g_get_monotonic_time(void) {
  static gint64 now_us = SECOND;
  return now_us += 10;
}

static void note(void *has_rung) {
  *(bool *)has_rung = true;
}

static void give_up(uv_timer_t *patience) {
  fail_msg("a timer never rang");
}

/* The time may run out while the timer is being set, and a kernel timer of 0 is a stopped one. */
static void a_timer_rings_however_near_its_time_is(void **state) {
  uv_loop_t loop;
  uv_loop_init(&loop);
  struct error err;
  struct timers *timers = timers_new(&loop, &err);
  uv_timer_t patience;
  uv_timer_init(&loop, &patience);
  for (int i = 0; i < 50; i++) {
    bool has_rung = false;
    struct timer timer = {note, &has_rung};
    uv_timer_start(&patience, give_up, 30000, 0);
    timer_set(timers, &timer, clock_steady_us() + i);
    while (!has_rung) uv_run(&loop, UV_RUN_ONCE);
  }
  uv_close((uv_handle_t *)&patience, NULL);
  timers_free(timers);
  uv_run(&loop, UV_RUN_DEFAULT);
  assert_int_equal(uv_loop_close(&loop), 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(a_timer_rings_however_near_its_time_is)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
