/* log_stream.h: writes to standard error without depending on whoever reads it.
 *
 * A regular file is written directly. A pipe, a socket or a terminal can block for as long as its
 * reader likes, and cannot be made non-blocking without changing it for every program that shares
 * it. So records for one go into a bounded buffer, and a thread writes them out. An engine's
 * processes all use their supervisor's buffer. That keeps long records from being interleaved, and
 * keeps the last records of a process that crashes.
 *
 * When the buffer is full, a service drops records at once. A command waits for room for as long as
 * the reader keeps reading. At exit, the process waits for the reader to take what is left. */
#pragma once

#include <stdint.h>

#include "base/bytes.h"

/* Makes the record that tells the reader how many records it has missed. */
struct drop_notice {
  void (*format)(const void *context, int64_t count, GString *out);
  const void *context;
};

/* Writes a record, which ends with a line break, or drops all of it. Any thread may call it. */
void log_stream_write(struct bytes record, struct drop_notice notice);

/* Makes the processes that this one forks from now on use its buffer. */
void log_stream_share(bool is_service);
/* Shortens the wait at exit, for a process that has been told to stop. */
void log_stream_hurry(void);
