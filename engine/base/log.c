#include "base/log.h"

#include <inttypes.h>
#include <stdarg.h>
#include <time.h>

#include "base/clock.h"
#include "base/log_stream.h"
#include "base/text.h"

const char *const log_level_names[] = {"debug", "info", "warn", "error", NULL};

static void append_time(GString *out) {
  int64_t now_us = clock_wall_us();
  time_t seconds = now_us / SECOND;
  struct tm parts;
  char text[32];
  size_t size = strftime(text, sizeof text, "%FT%T", gmtime_r(&seconds, &parts));
  g_string_append_printf(out, "%.*s.%03dZ", (int)size, text, (int)(now_us % SECOND / MILLISECOND));
}

static void append_json(GString *out, enum log_level level, struct bytes message,
                        const struct log_field *fields, size_t count) {
  g_string_append(out, "{\"time\":\"");
  append_time(out);
  g_string_append_printf(out, "\",\"level\":\"%s\",\"message\":", log_level_names[level]);
  text_append_json(out, message);
  for (size_t i = 0; i < count; i++) {
    g_string_append_c(out, ',');
    text_append_json(out, bytes_of(fields[i].name));
    g_string_append_c(out, ':');
    if (fields[i].is_json) {
      g_string_append_len(out, fields[i].value.data, (gssize)fields[i].value.size);
    } else {
      text_append_json(out, fields[i].value);
    }
  }
  g_string_append_c(out, '}');
}

/* Later lines are indented, so that no text can pass for a record of its own. */
static void append_lines(GString *out, struct bytes text) {
  while (text.size > 0) {
    const char *end = memchr(text.data, '\n', text.size);
    size_t size = end != NULL ? (size_t)(end - text.data) : text.size;
    text_append_visible(out, (struct bytes){text.data, size});
    if (end == NULL) return;
    g_string_append(out, "\n    ");
    text = (struct bytes){end + 1, text.size - size - 1};
    if (text.size > 0 && text.data[0] == '\t') text = (struct bytes){end + 2, text.size - 1};
  }
}

static void append_text(GString *out, enum log_level level, struct bytes message,
                        const struct log_field *fields, size_t count) {
  append_time(out);
  g_string_append_printf(out, " %-5s ", log_level_names[level]);
  append_lines(out, message);
  for (size_t i = 0; i < count; i++) {
    g_string_append(out, i == 0 ? "  " : " ");
    text_append_visible(out, bytes_of(fields[i].name));
    g_string_append_c(out, '=');
    append_lines(out, fields[i].value);
  }
}

static void format_drop_notice(const void *context, int64_t count, GString *out) {
  const struct log *log = context;
  char digits[24];
  g_snprintf(digits, sizeof digits, "%" PRId64, count);
  struct bytes message = bytes_of("log records were dropped, since they were not read in time");
  struct log_field field = {"dropped", bytes_of(digits), .is_json = true};
  (log->json ? append_json : append_text)(out, LOG_WARN, message, &field, 1);
  g_string_append_c(out, '\n');
}

void log_write_lines(const struct log *log, struct bytes lines) {
  log_stream_write(lines, (struct drop_notice){format_drop_notice, log});
}

void log_write(const struct log *log, enum log_level level, struct bytes message,
               const struct log_field *fields, size_t count) {
  if (level < log->level) return;
  g_autoptr(GString) out = g_string_sized_new(256);
  (log->json ? append_json : append_text)(out, level, message, fields, count);
  g_string_append_c(out, '\n');
  log_write_lines(log, bytes_in_string(out));
}

void log_format(const struct log *log, enum log_level level, const char *format, ...) {
  if (level < log->level) return;
  va_list arguments;
  va_start(arguments, format);
  g_autofree char *message = g_strdup_vprintf(format, arguments);
  va_end(arguments);
  log_write(log, level, bytes_of(message), NULL, 0);
}
