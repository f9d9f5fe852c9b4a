/* smtp.h: hands one message to a mail server.
 *
 * Each message has a thread and a connection of its own. libcurl blocks while the server decides
 * whether to take a message, which can be many seconds, so it cannot run on the loop: see
 * smtp_done in its lib/smtp.c. */
#pragma once

#include <stdint.h>
#include <uv.h>

#include "base/bytes.h"
#include "base/error.h"

struct smtp;

enum smtp_security {
  SMTP_PLAIN,    /* no encryption, and so no login */
  SMTP_STARTTLS, /* a server that does not offer it is refused */
  SMTP_TLS,      /* encrypted from the first byte */
};

struct smtp_server {
  const char *host;
  int port;
  enum smtp_security security;
  const char *user; /* NULL for no login */
  const char *password;
  const char *ca_file; /* certificates to trust in place of the system's, or NULL */
  int64_t timeout_us;  /* for the whole exchange, or NEVER */
};

struct smtp_attachment {
  const char *const *headers; /* as the message's */
  const char *path;           /* read as it is sent; or NULL, for `content` */
  struct bytes content;
};

struct smtp_message {
  const char *sender;            /* a bare address */
  const char *const *recipients; /* bare addresses, ending with NULL */
  const char *const *headers;    /* "Name: value", encoded and folded, ending with NULL */
  struct bytes text;             /* UTF-8 with CRLF; either of these may be none */
  struct bytes html;
  const struct smtp_attachment *attachments;
  size_t attachment_count;
};

/* Starts sending, copying what it needs, and calls `done` once, from the loop. Fails with
 * ERROR_INVALID for a login without encryption, and for an address or a header with a line break
 * that would begin another command or header. */
struct smtp *smtp_start(uv_loop_t *loop, const struct smtp_server *server,
                        const struct smtp_message *message, void (*done)(void *context),
                        void *context, struct error *err);
/* After `done`: whether the server took the message. If it refuses a recipient, none gets it. */
bool smtp_result(const struct smtp *smtp, struct error *err);
/* At any time. The connection is closed, and `done` is not called. It waits for the thread, which
 * ends at once, or within a second if it is looking up a name. */
void smtp_free(struct smtp *smtp);
