#include "base/error.h"

#include <glib.h>
#include <stdarg.h>

bool error_set(struct error *err, enum error_kind kind, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  g_autofree char *text = g_strdup_vprintf(format, arguments);
  va_end(arguments);
  err->kind = kind;
  size_t size = g_strlcpy(err->message, text, sizeof err->message);
  if (size < sizeof err->message) return false;

  /* What is too long is usually a value in the middle, and the cause comes after it. */
  size_t half = (sizeof err->message - sizeof "...") / 2;
  const char *head_end = g_utf8_find_prev_char(text, text + half);
  g_snprintf(err->message, sizeof err->message, "%.*s...%s",
             head_end != NULL ? (int)(head_end - text) : 0, text,
             g_utf8_find_next_char(text + size - half, NULL));
  return false;
}

bool error_prefix(struct error *err, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  g_autofree char *prefix = g_strdup_vprintf(format, arguments);
  va_end(arguments);
  g_autofree char *cause = g_strdup(err->message);
  return error_set(err, err->kind, "%s: %s", prefix, cause);
}
