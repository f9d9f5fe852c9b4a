/* date.h: times as text. Times are Unix microseconds. */
#pragma once

#include <stdint.h>

#include "base/clock.h"
#include "base/error.h"

/* The years 1 to 9999, which is what RFC 3339 can write. */
#define DATE_FIRST (INT64_C(-62135596800) * SECOND)
#define DATE_LAST (INT64_C(253402300800) * SECOND - 1)

/* RFC 3339 in UTC, with a fraction only when there is one. The caller frees it with g_free.
 * NULL outside DATE_FIRST to DATE_LAST. */
char *date_format(int64_t time_us);

/* Reads RFC 3339 or ISO 8601; the seconds, or the whole time of day, may be left out.
 * Text with no offset is a time in zone_name, or in UTC if that is NULL. */
bool date_parse(const char *text, const char *zone_name, int64_t *time_us, struct error *err);

/* Reads the dates of mail, HTTP and RSS: "Sun, 06 Jul 2014 12:56:00 GMT". No zone means UTC.
 * Fails with ERROR_OUTSIDE if libcurl cannot be loaded. */
bool date_parse_rfc822(const char *text, int64_t *time_us, struct error *err);

/* The time in whole seconds, rounded down even before 1970. */
static inline int64_t date_seconds(int64_t time_us) {
  return time_us / SECOND - (time_us % SECOND < 0);
}
