#include "library/fetch.h"

#include <glib.h>

#include "base/clock.h"
#include "io/timeout.h"
#include "library/draft.h"
#include "library/transfer.h"

/* libcurl 7.88 keeps every header of a response, however many come, and lists them in quadratic
 * time. */
enum { HEADERS_LIMIT = 256 << 10, HEADER_LINES_LIMIT = 1000 };

struct fetch {
  struct transfers *transfers;
  struct transfer transfer;
  struct timeout *timeout;
  void (*done)(void *context);
  void *context;

  /* The request as it now stands; each redirect rewrites it. */
  char *method;
  CURLU *url;
  char *shown_url;
  struct curl_slist *headers;
  GBytes *upload; /* NULL for none */
  int redirect_limit;
  int redirects;

  size_t memory_limit;
  size_t file_limit;
  size_t headers_size;
  size_t header_lines;
  size_t body_size;
  GString *body;
  struct draft *file;
  struct curl_header *last_header;
  bool failed;
  struct error error;
};

/* URLs */

static char *url_part(CURLU *url, CURLUPart part, unsigned flags) {
  char *text = NULL;
  libcurl.url_get(url, part, &text, flags);
  char *copy = g_strdup(text);
  libcurl.free(text);
  return copy;
}

static char *url_origin(CURLU *url) {
  g_autofree char *scheme = url_part(url, CURLUPART_SCHEME, 0);
  g_autofree char *host = url_part(url, CURLUPART_HOST, 0);
  g_autofree char *port = url_part(url, CURLUPART_PORT, 0);
  return g_strconcat(scheme, "://", host, port != NULL ? ":" : NULL, port, NULL);
}

static char *url_without_login(CURLU *url) {
  g_autofree char *origin = url_origin(url);
  g_autofree char *path = url_part(url, CURLUPART_PATH, 0);
  g_autofree char *query = url_part(url, CURLUPART_QUERY, 0);
  return g_strconcat(origin, path, query != NULL ? "?" : NULL, query, NULL);
}

static bool url_same_part(CURLU *a, CURLU *b, CURLUPart part) {
  g_autofree char *first = url_part(a, part, CURLU_DEFAULT_PORT);
  g_autofree char *second = url_part(b, part, CURLU_DEFAULT_PORT);
  return g_ascii_strcasecmp(first, second) == 0;
}

static CURLU *url_parse(const char *text, struct error *err) {
  if (g_ascii_strncasecmp(text, "http://", 7) != 0 &&
      g_ascii_strncasecmp(text, "https://", 8) != 0) {
    error_set(err, ERROR_OUTSIDE, "the URL must start with http:// or https://");
    return NULL;
  }
  /* Spaces and other alphabets in a path or query are sent as a browser would send them. */
  const char *authority = strchr(text, ':') + strlen("://");
  const char *path = authority + strcspn(authority, "/?#");
  g_autoptr(GString) escaped = g_string_new_len(text, path - text);
  for (const char *at = path; *at != '\0'; at++) {
    if (*at == ' ' || (guchar)*at >= 0x80) {
      g_string_append_printf(escaped, "%%%02X", (guchar)*at);
    } else {
      g_string_append_c(escaped, *at);
    }
  }
  CURLU *url = libcurl.url();
  CURLUcode code = libcurl.url_set(url, CURLUPART_URL, escaped->str, 0);
  if (code == CURLUE_OK) return url;
  error_set(err, ERROR_OUTSIDE, "the URL is not valid: %s", libcurl.url_strerror(code));
  libcurl.url_cleanup(url);
  return NULL;
}

/* Receiving */

static int status_of(const struct fetch *fetch) {
  long status = 0;
  libcurl.easy_getinfo(fetch->transfer.curl, CURLINFO_RESPONSE_CODE, &status);
  return (int)status;
}

static bool goes_to_file(const struct fetch *fetch) {
  return fetch->file != NULL && status_of(fetch) / 100 == 2;
}

static bool take_body(struct fetch *fetch, struct bytes bytes) {
  bool to_file = goes_to_file(fetch);
  size_t limit = to_file ? fetch->file_limit : fetch->memory_limit;
  curl_off_t announced = -1;
  libcurl.easy_getinfo(fetch->transfer.curl, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &announced);
  fetch->body_size += bytes.size;
  if (fetch->body_size > limit || (announced > 0 && (uint64_t)announced > limit)) {
    return error_set(&fetch->error, ERROR_OUTSIDE, "the body is over the limit of %zu bytes; %s",
                     limit, to_file ? "raise max_size" : "raise max_size or use to_file");
  }
  if (to_file) return draft_write(fetch->file, bytes, &fetch->error);
  g_string_append_len(fetch->body, bytes.data, (gssize)bytes.size);
  return true;
}

static size_t on_body(char *data, size_t unit, size_t size, void *context) {
  struct fetch *fetch = context;
  fetch->failed = fetch->failed || !take_body(fetch, (struct bytes){data, size});
  return fetch->failed ? CURL_WRITEFUNC_ERROR : size;
}

static size_t on_header(char *data, size_t unit, size_t size, void *context) {
  struct fetch *fetch = context;
  fetch->headers_size += size;
  fetch->header_lines++;
  if (fetch->headers_size <= HEADERS_LIMIT && fetch->header_lines <= HEADER_LINES_LIMIT)
    return size;
  fetch->failed = true;
  error_set(&fetch->error, ERROR_OUTSIDE, "the headers are over the limit of %d bytes or %d lines",
            HEADERS_LIMIT, HEADER_LINES_LIMIT);
  return CURL_WRITEFUNC_ERROR;
}

/* Sending */

static void send_request(struct fetch *fetch) {
  CURL *curl = fetch->transfer.curl;
  libcurl.easy_setopt(curl, CURLOPT_CURLU, fetch->url);
  libcurl.easy_setopt(curl, CURLOPT_HTTPHEADER, fetch->headers);
  libcurl.easy_setopt(curl, CURLOPT_CUSTOMREQUEST, fetch->method);
  if (g_str_equal(fetch->method, "HEAD")) {
    libcurl.easy_setopt(curl, CURLOPT_NOBODY, 1L);
  } else if (fetch->upload != NULL) {
    size_t size = 0;
    const char *data = g_bytes_get_data(fetch->upload, &size);
    libcurl.easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)size);
    libcurl.easy_setopt(curl, CURLOPT_POSTFIELDS, size > 0 ? data : "");
  } else {
    libcurl.easy_setopt(curl, CURLOPT_HTTPGET, 1L);
  }
  fetch->headers_size = fetch->header_lines = fetch->body_size = 0;
  g_string_truncate(fetch->body, 0);
  transfer_start(fetch->transfers, &fetch->transfer);
}

/* To libcurl, "Name:" means to leave a header out and "Name;" to send it empty. */
static struct curl_slist *header_lines(const struct fetch_request *request) {
  struct curl_slist *lines = NULL;
  for (size_t i = 0; i < request->header_count; i++) {
    const struct header *header = &request->headers[i];
    const char *value = header->value + strspn(header->value, " \t");
    g_autofree char *line = g_strconcat(header->name, *value != '\0' ? ": " : ";", value, NULL);
    lines = libcurl.slist_append(lines, line);
  }
  /* Asking leave to send a large body costs a second with servers that do not answer. */
  return libcurl.slist_append(lines, "Expect:");
}

/* Redirects. libcurl would follow them itself, but would take a header like X-Api-Key along. */

static bool is_harmless(const char *line) {
  static const char *const names[] = {"Accept",        "Accept-Encoding",   "Accept-Language",
                                      "Cache-Control", "Content-Encoding",  "Content-Type",
                                      "Expect",        "If-Modified-Since", "If-None-Match",
                                      "Range",         "User-Agent"};
  size_t length = strcspn(line, ":;");
  for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
    if (strlen(names[i]) == length && g_ascii_strncasecmp(line, names[i], length) == 0) return true;
  }
  return false;
}

static void trim_headers(struct fetch *fetch, bool same_origin) {
  struct curl_slist *kept = NULL;
  for (struct curl_slist *line = fetch->headers; line != NULL; line = line->next) {
    if (fetch->upload == NULL && g_ascii_strncasecmp(line->data, "Content-", 8) == 0) continue;
    if (same_origin || is_harmless(line->data)) kept = libcurl.slist_append(kept, line->data);
  }
  libcurl.slist_free_all(fetch->headers);
  fetch->headers = kept;
}

static const char *redirect_target(const struct fetch *fetch) {
  int status = status_of(fetch);
  char *target = NULL;
  if (fetch->redirect_limit > 0 &&
      ((status >= 301 && status <= 303) || status == 307 || status == 308)) {
    libcurl.easy_getinfo(fetch->transfer.curl, CURLINFO_REDIRECT_URL, &target);
  }
  return target;
}

static bool follow(struct fetch *fetch, const char *target, struct error *err) {
  if (fetch->redirects++ == fetch->redirect_limit) {
    return error_set(err, ERROR_OUTSIDE, "more than %d redirects", fetch->redirect_limit);
  }
  CURLU *url = url_parse(target, err);
  if (url == NULL) return error_prefix(err, "cannot follow a redirect");

  int status = status_of(fetch);
  if (status == 303 ? !g_str_equal(fetch->method, "HEAD")
                    : status < 303 && g_str_equal(fetch->method, "POST")) {
    g_free(fetch->method);
    fetch->method = g_strdup("GET");
    g_clear_pointer(&fetch->upload, g_bytes_unref);
  }
  trim_headers(fetch, url_same_part(fetch->url, url, CURLUPART_SCHEME) &&
                          url_same_part(fetch->url, url, CURLUPART_HOST) &&
                          url_same_part(fetch->url, url, CURLUPART_PORT));
  libcurl.url_cleanup(fetch->url);
  fetch->url = url;
  send_request(fetch);
  return true;
}

/* Ending */

static void finish(struct fetch *fetch, bool succeeded) {
  fetch->failed = !succeeded;
  if (succeeded) {
    fetch->shown_url = url_without_login(fetch->url);
  } else {
    /* Messages are logged and stored, and a path or a query often holds a key. */
    g_autofree char *origin = url_origin(fetch->url);
    error_prefix(&fetch->error, "%s %s", fetch->method, origin);
  }
  g_clear_pointer(&fetch->file, draft_close);
  timeout_start(fetch->timeout, NEVER);
  fetch->done(fetch->context);
}

static void on_transferred(void *context, CURLcode code) {
  struct fetch *fetch = context;
  const char *target = redirect_target(fetch);
  if (fetch->failed) {
    finish(fetch, false);
  } else if (code != CURLE_OK) {
    finish(fetch, transfer_explain(&fetch->transfer, code, &fetch->error));
  } else if (target == NULL) {
    finish(fetch, !goes_to_file(fetch) || draft_publish(fetch->file, &fetch->error));
  } else if (!follow(fetch, target, &fetch->error)) {
    finish(fetch, false);
  }
}

static void on_timeout(void *context) {
  struct fetch *fetch = context;
  transfer_stop(fetch->transfers, &fetch->transfer);
  finish(fetch, timeout_explain(fetch->timeout, &fetch->error));
}

static void open_transfer(struct fetch *fetch, const char *ca_file) {
  fetch->transfer.done = on_transferred;
  fetch->transfer.context = fetch;
  transfer_open(&fetch->transfer, "http,https", ca_file);
  CURL *curl = fetch->transfer.curl;
  libcurl.easy_setopt(curl, CURLOPT_USERAGENT, "luajobs/" LUAJOBS_VERSION);
  libcurl.easy_setopt(curl, CURLOPT_ACCEPT_ENCODING, "gzip, deflate");
  libcurl.easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
  libcurl.easy_setopt(curl, CURLOPT_WRITEDATA, fetch);
  libcurl.easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
  libcurl.easy_setopt(curl, CURLOPT_HEADERDATA, fetch);
}

static bool prepare(struct fetch *fetch, const struct fetch_request *request, struct error *err) {
  if (!header_is_token(request->method)) {
    return error_set(err, ERROR_INVALID, "the method must be one word, such as PUT");
  }
  if (!headers_check(request->headers, request->header_count, err)) return false;
  fetch->url = url_parse(request->url, err);
  if (fetch->url == NULL) return false;
  if (request->to_file != NULL) fetch->file = draft_open(request->to_file, err);
  return request->to_file == NULL || fetch->file != NULL;
}

struct fetch *fetch_start(struct transfers *transfers, const struct fetch_request *request,
                          void (*done)(void *context), void *context, struct error *err) {
  if (!libcurl_load(err)) return NULL;
  struct fetch *fetch = g_new(struct fetch, 1);
  *fetch = (struct fetch){.transfers = transfers,
                          .timeout = timeout_new(transfers_loop(transfers), on_timeout, fetch),
                          .done = done,
                          .context = context,
                          .method = g_strdup(request->method),
                          .redirect_limit = request->redirects,
                          .memory_limit = request->memory_limit,
                          .file_limit = request->file_limit,
                          .body = g_string_new(NULL)};
  open_transfer(fetch, request->ca_file);
  if (!prepare(fetch, request, err)) {
    fetch_free(fetch);
    return NULL;
  }
  fetch->headers = header_lines(request);
  if (request->body.data != NULL)
    fetch->upload = g_bytes_new(request->body.data, request->body.size);
  timeout_start(fetch->timeout, request->timeout_us);
  send_request(fetch);
  return fetch;
}

bool fetch_result(const struct fetch *fetch, struct fetch_response *response, struct error *err) {
  if (fetch->failed) {
    *err = fetch->error;
    return false;
  }
  *response = (struct fetch_response){.status = status_of(fetch),
                                      .url = fetch->shown_url,
                                      .body = {fetch->body->str, fetch->body->len}};
  return true;
}

bool fetch_next_header(struct fetch *fetch, struct header *header) {
  struct curl_header *next =
      libcurl.easy_nextheader(fetch->transfer.curl, CURLH_HEADER, -1, fetch->last_header);
  fetch->last_header = next;
  if (next != NULL) *header = (struct header){next->name, next->value};
  return next != NULL;
}

void fetch_free(struct fetch *fetch) {
  if (fetch == NULL) return;
  transfer_stop(fetch->transfers, &fetch->transfer);
  transfer_close(&fetch->transfer);
  draft_close(fetch->file);
  g_bytes_unref(fetch->upload);
  libcurl.slist_free_all(fetch->headers);
  libcurl.url_cleanup(fetch->url);
  g_string_free(fetch->body, TRUE);
  g_free(fetch->shown_url);
  g_free(fetch->method);
  timeout_free(fetch->timeout);
  g_free(fetch);
}
