/* log.h: records on standard error, as text for people or as JSON lines.
 * Any thread may log. log_stream.h says what happens when the reader falls behind. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/bytes.h"

enum log_level { LOG_DEBUG, LOG_INFO, LOG_WARN, LOG_ERROR };
extern const char *const log_level_names[]; /* The list ends with NULL. */

struct log {
  enum log_level level; /* Records below this level are left out. */
  bool json;
};

struct log_field {
  const char *name;
  struct bytes value;
  bool is_json; /* The value is JSON already, and not text. */
};

void log_write(const struct log *log, enum log_level level, struct bytes message,
               const struct log_field *fields, size_t count);
/* Writes whole lines as they are, in order with the records. It is for a command's messages. */
void log_write_lines(const struct log *log, struct bytes lines);
void log_format(const struct log *log, enum log_level level, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
