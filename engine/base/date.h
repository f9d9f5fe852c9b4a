/* date.h: times as text. Times are Unix microseconds. date_parse.c reads them, and date.c writes
 * them. Names of months and days are English, whatever the locale. */
#pragma once

#include <stdint.h>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/error.h"

/* These bound the years 1 to 9999, which is what RFC 3339 can write. */
#define DATE_FIRST (INT64_C(-62135596800) * SECOND)
#define DATE_LAST (INT64_C(253402300800) * SECOND - 1)

/* Returns RFC 3339 in UTC, with a fraction only when there is one, or NULL for a time outside
 * DATE_FIRST to DATE_LAST. The caller frees it with g_free. */
char *date_format(int64_t time_us);

/* Writes a time from DATE_FIRST to DATE_LAST as the zone's clocks show it; a NULL zone is UTC. The
 * format is that of strftime, with %f for microseconds and %:z for "+01:00", or NULL for RFC 3339.
 * It fails if the zone is unknown, or if the text does not fit in `capacity` bytes. */
bool date_format_as(char *text, size_t capacity, int64_t time_us, const char *format,
                    const char *zone_name, struct error *err);

/* Reads ISO 8601, the dates of mail and HTTP, and other spellings that name the month or start with
 * the year. Text with no offset is a time in zone_name, or in UTC if that is NULL. It never
 * guesses: text that has an unknown word, or that could mean two instants, is refused.
 * With a `format`, which is like that of strptime, it reads only that. */
bool date_parse(const char *text, const char *format, const char *zone_name, int64_t *time_us,
                struct error *err);

/* The time in whole seconds, rounded down even before 1970. */
static inline int64_t date_seconds(int64_t time_us) {
  return time_us / SECOND - (time_us % SECOND < 0);
}
