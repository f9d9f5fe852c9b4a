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
  SMTP_PLAIN,    /* Nothing is encrypted, so no login is allowed. */
  SMTP_STARTTLS, /* A server that does not offer STARTTLS is refused. */
  SMTP_TLS,      /* The connection is encrypted from its first byte. */
};

struct smtp_server {
  const char *host;
  int port;
  enum smtp_security security;
  const char *user; /* With NULL, there is no login. */
  const char *password;
  const char *ca_file; /* If it is set, its certificates are trusted in place of the system's. */
  int64_t timeout_us;  /* It covers the whole exchange, and may be NEVER. */
};

struct smtp_attachment {
  const char *type;           /* A text type with no charset gets one if the content shows it. */
  const char *const *headers; /* These have the same form as the message's. */
  const char *path;           /* The file is read as it is sent. With NULL, `content` is sent. */
  struct bytes content;
};

/* Addresses are bare, as in "ada@example.com", and their domains are ASCII. Lists end with NULL. */
struct smtp_message {
  const char *sender;
  const char *const *recipients;
  const char *const *headers; /* Each is "Name: value", already encoded and folded. */
  struct bytes text;          /* The text and the HTML are UTF-8 with CRLF. Either may be absent. */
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
/* After `done`, says whether the server took the message. If it refuses one recipient, nobody
 * gets the message. */
bool smtp_result(const struct smtp *smtp, struct error *err);
/* May be called at any time. The connection is closed, and `done` is not called. It waits for the
 * thread, which ends at once, or within a second if it is looking up a name. */
void smtp_free(struct smtp *smtp);
