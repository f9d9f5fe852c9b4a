/* cron.h: what a cron expression says, as a set of values for each field. schedule.h finds the
 * times that match.
 *
 *   [second] minute hour day-of-month month day-of-week      or a name such as @daily
 *
 * A field is a list of `*`, values and ranges, each with an optional `/step`. Months and weekdays
 * have three-letter names, and Sunday is 0 or 7. `L` is the last day of the month, `5L` its last
 * Friday and `5#2` its second Friday. */
#pragma once

#include <stdint.h>

#include "base/error.h"

/* In each set, bit N stands for the value N. */
struct cron {
  uint64_t seconds, minutes, hours, days, months;
  /* The weekdays that match in each seven days of a month, and in its last seven. Sunday is 0. */
  uint64_t weekdays[5], last_weekdays;
  bool last_day;
  /* As in Debian's cron, a field is a wildcard if it starts with a star. */
  bool either_day; /* Neither day field is a wildcard, so one match is enough. */
  bool fixed_time; /* Neither the minute nor the hour is a wildcard. */
};

/* On failure, the message names the field at fault. */
bool cron_parse(struct cron *cron, const char *expression, struct error *err);
