/* log.h: records on standard error, as text for people or as JSON lines.
 * A record is one write, so threads and processes can share the stream. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/bytes.h"

enum log_level { LOG_DEBUG, LOG_INFO, LOG_WARN, LOG_ERROR };
extern const char *const log_level_names[]; /* ends with NULL */

struct log {
  enum log_level level; /* records below it are dropped */
  bool json;
};

struct log_field {
  const char *name;
  struct bytes value;
  bool is_json; /* the value is JSON already; otherwise it is text */
};

void log_write(const struct log *log, enum log_level level, struct bytes message,
               const struct log_field *fields, size_t count);
void log_format(const struct log *log, enum log_level level, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
