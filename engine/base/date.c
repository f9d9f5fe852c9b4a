#include "base/date.h"

#include <glib.h>
#include <string.h>

#include "base/libcurl.h"
#include "base/zone.h"

char *date_format(int64_t time_us) {
  if (time_us < DATE_FIRST || time_us > DATE_LAST) return NULL;
  int64_t seconds = date_seconds(time_us);
  g_autoptr(GDateTime) time = g_date_time_new_from_unix_utc(seconds);
  int year, month, day;
  g_date_time_get_ymd(time, &year, &month, &day);

  GString *text = g_string_new(NULL);
  g_string_printf(text, "%04d-%02d-%02dT%02d:%02d:%02d.%06d", year, month, day,
                  g_date_time_get_hour(time), g_date_time_get_minute(time),
                  g_date_time_get_second(time), (int)(time_us - seconds * SECOND));
  while (text->str[text->len - 1] == '0') g_string_truncate(text, text->len - 1);
  if (text->str[text->len - 1] == '.') g_string_truncate(text, text->len - 1);
  return g_string_free(g_string_append_c(text, 'Z'), FALSE);
}

/* GLib wants capitals, and a time of day down to the second. */
static GString *spell_out(const char *text) {
  const size_t date_end = strlen("2026-01-31"), hour_end = strlen("2026-01-31T09");
  const size_t minute_end = strlen("2026-01-31T09:30");
  GString *full = g_string_ascii_up(g_string_new(text));
  if (full->len == date_end) g_string_append(full, "T00:00");
  if (full->len >= minute_end && full->str[hour_end] == ':' && full->str[minute_end] != ':') {
    g_string_insert(full, (gssize)minute_end, ":00");
  }
  return full;
}

bool date_parse(const char *text, const char *zone_name, int64_t *time_us, struct error *err) {
  GTimeZone *zone = zone_find(zone_name, err);
  if (zone == NULL) return false;
  g_autoptr(GString) full = spell_out(text);
  g_autoptr(GDateTime) time = g_date_time_new_from_iso8601(full->str, zone);
  if (time == NULL) {
    return error_set(err, ERROR_INVALID,
                     "\"%s\" is not a time; write it like \"2026-01-31T09:30:00Z\"", text);
  }
  *time_us = g_date_time_to_unix(time) * SECOND + g_date_time_get_microsecond(time);
  return (*time_us >= DATE_FIRST && *time_us <= DATE_LAST) ||
         error_set(err, ERROR_INVALID, "\"%s\" is outside the years 1 to 9999 in UTC", text);
}

bool date_parse_rfc822(const char *text, int64_t *time_us, struct error *err) {
  if (!libcurl_load(err)) return false;
  int64_t seconds = libcurl.getdate(text, NULL);
  if (seconds == -1 || seconds > DATE_LAST / SECOND) {
    return error_set(err, ERROR_INVALID,
                     "\"%s\" is not a time like \"Sat, 31 Jan 2026 09:30:00 GMT\"", text);
  }
  *time_us = seconds * SECOND;
  return true;
}
