/* error.h: the one error type. What can fail returns false or NULL and fills a struct error.
 * Callers add what they were doing; only the outermost one (a command, an HTTP reply, Lua or a
 * job's ending) reports it. */
#pragma once

#include <stdbool.h>

enum error_kind {
  ERROR_INVALID,  /* The caller's input is at fault. */
  ERROR_MISSING,  /* What was named does not exist. */
  ERROR_OUTSIDE,  /* The system or a peer failed. */
  ERROR_STORE,    /* The store failed through no fault of the caller. A retry may work. */
  ERROR_CONFLICT, /* A transaction lost out to another. A retry at once may work. */
};

struct error {
  enum error_kind kind;
  char message[1024];
};

/* Both return false, so that a failure is one statement. A message that is too long to fit loses
 * its middle. */
bool error_set(struct error *err, enum error_kind kind, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* Puts the text and ": " before the message. */
bool error_prefix(struct error *err, const char *format, ...) __attribute__((format(printf, 2, 3)));
