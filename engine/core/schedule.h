/* schedule.h: when a task is due. It reads no clock, and times are Unix microseconds.
 *
 * When daylight saving moves the clocks, a fixed time that is skipped runs right after the gap, and
 * one that is repeated runs the first time only. A schedule with a wildcard for its minute or hour
 * runs whenever the local time matches. */
#pragma once

#include <stdint.h>

#include "base/clock.h"
#include "base/error.h"

struct schedule;

/* Reads a cron expression (see cron.h) in an IANA time zone, UTC if NULL, and keeps neither string.
 * Refuses an expression that is invalid or matches no date, naming the field at fault. */
struct schedule *schedule_new(const char *expression, const char *zone, struct error *err);
/* Makes a schedule with a slot at each multiple of a positive interval, counted from the Unix
 * epoch. */
struct schedule *schedule_every(int64_t interval_us);
void schedule_free(struct schedule *schedule);

/* The first slot later than after_us, or NEVER. */
int64_t schedule_next(const struct schedule *schedule, int64_t after_us);
/* The last slot in (after_us, until_us], or NEVER. Its cost grows with the logarithm of the time
 * between them. */
int64_t schedule_latest(const struct schedule *schedule, int64_t after_us, int64_t until_us);
