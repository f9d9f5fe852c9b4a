#include "supervisor/process_pool.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "base/clock.h"

/* Measures a hundred seconds, in which the server and a worker used so many tenths of a core. */
static int64_t servers_for(int64_t server_tenths, int64_t worker_tenths, int64_t most) {
  struct process server = {.role = ROLE_SERVER, .recent_cpu_us = server_tenths * 10 * SECOND};
  struct process worker = {.role = ROLE_WORKER, .recent_cpu_us = worker_tenths * 10 * SECOND};
  struct process_pool pool = {.load_measured_us = clock_steady_us() - 100 * SECOND};
  g_queue_push_tail(&pool.processes, &server);
  g_queue_push_tail(&pool.processes, &worker);
  int64_t wanted = pool_wanted_servers(&pool, most);
  g_queue_clear(&pool.processes);
  return wanted;
}

static void servers_follow_their_own_load_up_to_the_limit(void **state) {
  assert_int_equal(servers_for(0, 10, 8), 1);
  assert_int_equal(servers_for(4, 10, 8), 1);
  assert_int_equal(servers_for(7, 0, 8), 2);
  assert_int_equal(servers_for(18, 0, 8), 4);
  assert_int_equal(servers_for(18, 0, 2), 2);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(servers_follow_their_own_load_up_to_the_limit)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
