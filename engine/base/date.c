#include "base/date.h"

#include <assert.h>
#include <glib.h>
#include <inttypes.h>
#include <locale.h>
#include <stdlib.h>
#include <time.h>

#include "base/zone.h"

static void append_offset(GString *text, int64_t offset) {
  int minutes = (int)(llabs(offset) / 60);
  g_string_append_printf(text, "%c%02d:%02d", offset < 0 ? '-' : '+', minutes / 60, minutes % 60);
}

static char *format_rfc3339(int64_t time_us, int64_t offset) {
  /* RFC 3339 cannot write an offset that has seconds, as many had before 1900, or the year 0. */
  int64_t local_us = time_us + offset * SECOND;
  if (offset % 60 != 0 || local_us < DATE_FIRST || local_us > DATE_LAST) offset = 0;
  int64_t seconds = date_seconds(time_us);
  struct tm parts;
  gmtime_r(&(time_t){seconds + offset}, &parts);

  GString *text = g_string_new(NULL);
  g_string_printf(text, "%04d-%02d-%02dT%02d:%02d:%02d.%06d", parts.tm_year + 1900,
                  parts.tm_mon + 1, parts.tm_mday, parts.tm_hour, parts.tm_min, parts.tm_sec,
                  (int)(time_us - seconds * SECOND));
  while (text->str[text->len - 1] == '0') g_string_truncate(text, text->len - 1);
  if (text->str[text->len - 1] == '.') g_string_truncate(text, text->len - 1);
  if (offset == 0) {
    g_string_append_c(text, 'Z');
  } else {
    append_offset(text, offset);
  }
  return g_string_free(text, FALSE);
}

char *date_format(int64_t time_us) {
  return time_us >= DATE_FIRST && time_us <= DATE_LAST ? format_rfc3339(time_us, 0) : NULL;
}

bool date_format_as(char *text, size_t capacity, int64_t time_us, const char *format,
                    const char *zone_name, struct error *err) {
  assert(time_us >= DATE_FIRST && time_us <= DATE_LAST);
  const struct zone *zone = zone_find(zone_name, err);
  if (zone == NULL) return false;
  int64_t seconds = date_seconds(time_us), offset = zone_offset(zone, seconds);
  if (format == NULL) {
    g_autofree char *whole = format_rfc3339(time_us, offset);
    return g_strlcpy(text, whole, capacity) < capacity ||
           error_set(err, ERROR_INVALID, "the time takes over %zu bytes", capacity - 1);
  }

  /* strftime lacks %f and %:z, and works out %s in the zone of the process, so these are filled in
   * first. The space in front tells an empty result from one that did not fit. */
  g_autoptr(GString) filled = g_string_new(" ");
  for (const char *at = format; *at != '\0';) {
    size_t size = *at == '%' ? 1 + strspn(at + 1, "_-^#:0123456789EO") : 0;
    if (size > 0 && at[size] == 's') {
      g_string_append_printf(filled, "%" PRId64, seconds);
    } else if (g_str_has_prefix(at, "%f")) {
      g_string_append_printf(filled, "%06d", (int)(time_us - seconds * SECOND));
    } else if (g_str_has_prefix(at, "%:z")) {
      append_offset(filled, offset);
    } else {
      g_string_append_len(filled, at, (gssize)strnlen(at, size + 1));
    }
    at += strnlen(at, size + 1);
  }

  struct tm parts;
  gmtime_r(&(time_t){seconds + offset}, &parts);
  parts.tm_gmtoff = offset;
  parts.tm_zone = zone_abbreviation(zone, seconds);
  locale_t english = newlocale(LC_ALL_MASK, "C", (locale_t)0);
  size_t size = strftime_l(text, capacity, filled->str, &parts, english);
  freelocale(english);
  memmove(text, text + 1, size);
  return size > 0 || error_set(err, ERROR_INVALID, "the time takes over %zu bytes", capacity - 2);
}
