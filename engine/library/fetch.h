/* fetch.h: one HTTP or HTTPS request, with its redirects.
 *
 * Servers' certificates are verified, and compressed bodies are decoded. A redirect to another
 * scheme, host or port takes along only the headers that describe the request (Accept,
 * Content-Type, User-Agent and the like): any other might be a secret. */
#pragma once

#include <stdint.h>

#include "base/bytes.h"
#include "base/error.h"
#include "io/header.h"

struct transfers;
struct fetch;

struct fetch_request {
  const char *method;
  const char *url; /* may hold a user and a password, which no message repeats */
  const struct header *headers;
  size_t header_count;
  struct bytes body;
  int64_t timeout_us;  /* for all of it, or NEVER */
  int redirects;       /* more is a failure; with 0, a redirect is the response */
  size_t memory_limit; /* on a decoded body that is held in memory */
  const char *to_file; /* if set, the body of a 2xx response goes there, whole or not at all */
  size_t file_limit;   /* on that body */
  const char *ca_file; /* certificates to trust in place of the system's, or NULL */
};

struct fetch_response {
  int status;
  const char *url; /* after redirects, without a user or password */
  struct bytes body;
};

/* Starts the request, copying what it needs, and calls `done` once, from the loop. Fails with
 * ERROR_INVALID for a malformed method or header, and with ERROR_OUTSIDE for a URL, a file or
 * a libcurl that it cannot use. */
struct fetch *fetch_start(struct transfers *transfers, const struct fetch_request *request,
                          void (*done)(void *context), void *context, struct error *err);
/* After `done`: the response, of whatever status, which lasts as long as the fetch. */
bool fetch_result(const struct fetch *fetch, struct fetch_response *response, struct error *err);
/* After `done`: the response's next header, valid until the next call; false after the last. */
bool fetch_next_header(struct fetch *fetch, struct header *header);
/* At any time. An unfinished request's connection is closed, and `done` is not called. */
void fetch_free(struct fetch *fetch);
