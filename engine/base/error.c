#include "base/error.h"

#include <glib.h>
#include <stdarg.h>

bool error_set(struct error *err, enum error_kind kind, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  err->kind = kind;
  g_vsnprintf(err->message, sizeof err->message, format, arguments);
  va_end(arguments);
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
