/* fetch.h: one HTTP or HTTPS request, with its redirects. Servers' certificates are verified.
 *
 * Redirects are followed here and not by libcurl, so that these rules hold:
 *
 * - A redirect never loses a body or sends it elsewhere. A request that has one follows only a 303,
 *   which asks for a GET, or a 307 or 308 within its origin. Nor does https lead to http. A
 *   redirect that is not followed is the response.
 * - Another origin gets only the headers that describe the request, such as Accept and User-Agent,
 *   because any other might be a secret.
 * - Once a public address has been reached, a private one is refused.
 * - Cookies that a response sets are sent back until the fetch ends. */
#pragma once

#include <stdint.h>

#include "base/bytes.h"
#include "base/error.h"
#include "io/header.h"
#include "library/upload.h"

struct transfers;
struct fetch;

struct fetch_request {
  const char *method;
  const char *url; /* It may hold a user and a password, which no message repeats. */
  const struct header *headers;
  size_t header_count;
  const struct upload_piece *body;
  size_t piece_count;  /* With 0, the request has no body. */
  int64_t timeout_us;  /* It covers the redirects too, and may be NEVER. */
  int redirects;       /* More than this many is a failure. With 0, a redirect is the response. */
  bool public_only;    /* Private addresses are refused from the start, and no proxy is used. */
  bool decompress;     /* The response's Content-Encoding is undone. */
  const char *to_file; /* If it is set, a 2xx response's body goes there, whole or not at all. */
  size_t file_limit;   /* This limits the decompressed size of a body that goes to the file. */
  size_t memory_limit; /* This limits the decompressed size of any other body. */
  const char *ca_file; /* If it is set, its certificates are trusted in place of the system's. */
};

struct fetch_response {
  int status;
  const char *url; /* This is where the redirects led, without a user or password. */
  struct bytes body;
};

/* Starts the request, copying what it needs, and calls `done` once, from the loop. Fails with
 * ERROR_INVALID for a malformed method or header, and with ERROR_OUTSIDE for a URL, a file or
 * a libcurl that it cannot use. */
struct fetch *fetch_start(struct transfers *transfers, const struct fetch_request *request,
                          void (*done)(void *context), void *context, struct error *err);
/* After `done`, gives the response, whatever its status. It lasts as long as the fetch. */
bool fetch_result(const struct fetch *fetch, struct fetch_response *response, struct error *err);
/* After `done`, gives the response's next header, which is valid until the next call. Returns false
 * after the last. */
bool fetch_next_header(struct fetch *fetch, struct header *header);
/* May be called at any time. An unfinished request's connection is closed, and `done` is not
 * called. */
void fetch_free(struct fetch *fetch);
