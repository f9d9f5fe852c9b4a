/* clock.h: times and durations, all in microseconds. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define MILLISECOND INT64_C(1000)
#define SECOND (1000 * MILLISECOND)
#define MINUTE (60 * SECOND)
#define HOUR (60 * MINUTE)
#define DAY (24 * HOUR)
/* This is later than any time and longer than any duration, yet safe to add one to. */
#define NEVER (INT64_MAX / 4)

/* Returns Unix time. It can jump, so measure durations with clock_steady_us. */
int64_t clock_wall_us(void);
/* Returns a time that never jumps, and is the same in every process of a host. */
int64_t clock_steady_us(void);
/* Returns how long it is until that steady time, or 0 once it has come. Never read a clock inside
 * MIN, MAX or CLAMP: they evaluate it twice, and may give a value on the wrong side of their bound.
 */
int64_t clock_left_us(int64_t until_us);

/* Reads seconds ("1.5") or amounts with units ("500ms", "1h30m"; ms, s, m, h, d, w).
 * Returns false for anything else, and for more than CLOCK_LONGEST. */
bool clock_parse_duration(const char *text, int64_t *duration_us);
#define CLOCK_LONGEST (DAY * 365 * 1000)
