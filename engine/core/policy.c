#include "core/policy.h"

#include <glib.h>
#include <math.h>

#include "base/clock.h"

#define FIRST_BACKOFF_US SECOND
#define LONGEST_BACKOFF_US HOUR
#define JITTER 0.1

bool policy_gives_up(const struct policy *policy, int64_t attempt, bool is_member) {
  return attempt >= (is_member ? policy->member_attempts : policy->attempts);
}

int64_t policy_default_backoff_us(int64_t attempt) {
  double doubled_us = fmin(ldexp(FIRST_BACKOFF_US, (int)MIN(attempt - 1, 32)), LONGEST_BACKOFF_US);
  return (int64_t)(doubled_us * g_random_double_range(1 - JITTER, 1 + JITTER));
}
