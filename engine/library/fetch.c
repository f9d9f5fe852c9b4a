#include "library/fetch.h"

#include <assert.h>
#include <glib.h>
#include <netdb.h>

#include "base/clock.h"
#include "io/timeout.h"
#include "library/address.h"
#include "library/download.h"
#include "library/transfer.h"
#include "library/url.h"

/* libcurl 7.88 keeps every header of a response, however many come, and lists them in quadratic
 * time. */
enum { HEADERS_LIMIT = 256 << 10, HEADER_LINES_LIMIT = 1000 };
/* libcurl reports a request whose headers pass 1 MiB as a lack of memory, and silently leaves out
 * an option of over 8 MB. */
enum { REQUEST_HEAD_LIMIT = 512 << 10 };

/* A hop is one request and its response. Each redirect that is followed begins another. */
struct hop {
  bool was_sent_on_reused_connection;
  bool refused_an_address;
  size_t headers_size;
  size_t header_lines;
  bool is_inside_headers;    /* A status line has come, and the empty line after it has not. */
  struct download *download; /* This is NULL until the body begins. */
  bool failed;               /* The fetch's `error` says why. */
};

struct fetch {
  struct transfers *transfers;
  struct transfer transfer;
  struct timeout *timeout;
  void (*done)(void *context);
  void *context;

  /* These describe the request as it now stands, and each redirect rewrites them. */
  char *method;
  CURLU *url;
  struct curl_slist *headers;
  char *cookies;         /* This is the caller's Cookie header, or NULL. */
  struct upload *upload; /* This is NULL if the request has no body. */
  bool refuses_private;
  int redirects;

  int redirect_limit;
  bool public_only;
  bool decompress;
  size_t memory_limit;
  size_t file_limit;
  struct draft *file;

  struct hop hop;
  struct error error;
  char *final_url; /* This is set once the fetch has succeeded. */
  struct curl_header *last_header;
};

static long get_number(const struct fetch *fetch, CURLINFO what) {
  long number = 0;
  libcurl.easy_getinfo(fetch->transfer.curl, what, &number);
  return number;
}

/* Returns the value of the response's header of that name and position, or NULL. */
static const char *get_header(const struct fetch *fetch, const char *name, size_t index) {
  struct curl_header *header = NULL;
  CURLHcode code =
      libcurl.easy_header(fetch->transfer.curl, name, index, CURLH_HEADER, -1, &header);
  return code == CURLHE_OK ? header->value : NULL;
}

static bool may_redirect(const struct fetch *fetch) {
  long status = get_number(fetch, CURLINFO_RESPONSE_CODE);
  return fetch->redirect_limit > 0 &&
         ((status >= 301 && status <= 303) || status == 307 || status == 308);
}

/* Connecting */

/* Judges the address that libcurl connects to, so a name cannot resolve to one address for the
 * check and to another for the request. A port that is not the URL's belongs to a proxy. The proxy
 * looks names up by itself, which leaves only the URL to judge by. */
static bool leads_to_public_host(const struct fetch *fetch, const char *address, int port) {
  bool is_proxy = !fetch->public_only && port != url_port(fetch->url);
  return is_proxy ? !url_names_private_host(fetch->url) : address_is_public(address);
}

static void explain_private_address(struct fetch *fetch) {
  error_set(&fetch->error, ERROR_OUTSIDE, "the address is private, and %s",
            fetch->public_only ? "public_only is set"
                               : "a redirect from a public one may not lead there");
}

/* Keeps a new connection from being made to a refused address. libcurl then tries the host's other
 * addresses. */
static curl_socket_t on_open_socket(void *context, curlsocktype purpose, struct curl_sockaddr *to) {
  struct fetch *fetch = context;
  if (fetch->refuses_private) {
    char address[NI_MAXHOST] = "";
    char port[NI_MAXSERV] = "";
    getnameinfo(&to->addr, to->addrlen, address, sizeof address, port, sizeof port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    if (!leads_to_public_host(fetch, address, (int)g_ascii_strtoll(port, NULL, 10))) {
      fetch->hop.refused_an_address = true;
      return CURL_SOCKET_BAD;
    }
  }
  return socket(to->family, to->socktype | SOCK_CLOEXEC, to->protocol);
}

/* libcurl calls this each time that it is about to send the request, on a new connection or a
 * reused one. */
static int on_connected(void *context, char *address, char *local_address, int port,
                        int local_port) {
  static const char *const safe_methods[] = {"GET", "HEAD", "OPTIONS", NULL};
  struct fetch *fetch = context;
  struct hop *hop = &fetch->hop;
  bool is_public = leads_to_public_host(fetch, address, port);
  if (fetch->refuses_private && !is_public) {
    hop->failed = true;
    explain_private_address(fetch);
  } else if (hop->was_sent_on_reused_connection && !g_strv_contains(safe_methods, fetch->method)) {
    /* When a reused connection closes with no response, libcurl sends the request again, although
     * the server may have acted on it. */
    hop->failed = true;
    error_set(&fetch->error, ERROR_OUTSIDE, "the server closed the connection without answering");
  }
  fetch->refuses_private |= is_public;
  hop->was_sent_on_reused_connection = get_number(fetch, CURLINFO_NUM_CONNECTS) == 0;
  return hop->failed ? CURL_PREREQFUNC_ABORT : CURL_PREREQFUNC_OK;
}

/* Sending */

static size_t on_read(char *buffer, size_t unit, size_t size, void *context) {
  struct fetch *fetch = context;
  ssize_t count = upload_read(fetch->upload, buffer, size, &fetch->error);
  fetch->hop.failed |= count < 0;
  return count < 0 ? CURL_READFUNC_ABORT : (size_t)count;
}

static int on_seek(void *context, curl_off_t offset, int origin) {
  struct fetch *fetch = context;
  if (offset != 0 || origin != SEEK_SET) return CURL_SEEKFUNC_CANTSEEK;
  if (fetch->upload != NULL) upload_rewind(fetch->upload);
  return CURL_SEEKFUNC_OK;
}

static void start_hop(struct fetch *fetch) {
  CURL *curl = fetch->transfer.curl;
  libcurl.easy_setopt(curl, CURLOPT_CURLU, fetch->url);
  libcurl.easy_setopt(curl, CURLOPT_HTTPHEADER, fetch->headers);
  libcurl.easy_setopt(curl, CURLOPT_COOKIE, fetch->cookies);
  libcurl.easy_setopt(curl, CURLOPT_CUSTOMREQUEST, fetch->method);
  if (g_str_equal(fetch->method, "HEAD")) {
    libcurl.easy_setopt(curl, CURLOPT_NOBODY, 1L);
  } else if (fetch->upload != NULL) {
    /* Given the bytes, libcurl sends a small body in one write with the headers. Given NULL, it
     * calls on_read. */
    upload_rewind(fetch->upload);
    libcurl.easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)upload_size(fetch->upload));
    libcurl.easy_setopt(curl, CURLOPT_POSTFIELDS, upload_in_memory(fetch->upload).data);
    libcurl.easy_setopt(curl, CURLOPT_POST, 1L);
  } else {
    libcurl.easy_setopt(curl, CURLOPT_HTTPGET, 1L);
  }
  download_free(fetch->hop.download);
  fetch->hop = (struct hop){0};
  transfer_start(fetch->transfers, &fetch->transfer);
}

/* Receiving */

/* libcurl 7.88 undoes such a compression by itself, out of reach of the limits in download.c. */
static bool names_transfer_compression(const char *line, size_t size) {
  static const char name[] = "Transfer-Encoding:";
  if (size < strlen(name) || g_ascii_strncasecmp(line, name, strlen(name)) != 0) return false;
  g_autofree char *text = g_strndup(line, size);
  return g_regex_match_simple("gzip|deflate|br|zstd", text, G_REGEX_CASELESS | G_REGEX_RAW, 0);
}

static size_t on_header(char *data, size_t unit, size_t size, void *context) {
  struct fetch *fetch = context;
  struct hop *hop = &fetch->hop;
  hop->headers_size += size;
  hop->header_lines++;
  if (size >= strlen("HTTP/") && g_ascii_strncasecmp(data, "HTTP/", strlen("HTTP/")) == 0) {
    hop->is_inside_headers = true;
  } else if (size > 0 && (data[0] == '\r' || data[0] == '\n')) {
    hop->is_inside_headers = false;
  }

  if (hop->headers_size > HEADERS_LIMIT || hop->header_lines > HEADER_LINES_LIMIT) {
    error_set(&fetch->error, ERROR_OUTSIDE,
              "the headers are over the limit of %d bytes or %d lines", HEADERS_LIMIT,
              HEADER_LINES_LIMIT);
  } else if (names_transfer_compression(data, size)) {
    error_set(&fetch->error, ERROR_OUTSIDE,
              "the body has a compressed Transfer-Encoding, which was not asked for");
  } else {
    return size;
  }
  hop->failed = true;
  return CURL_WRITEFUNC_ERROR;
}

/* libcurl takes headers that break off for a whole response, and of two lengths takes the last.
 * Either would make a part of a body pass for all of it. */
static bool check_framing(struct fetch *fetch) {
  if (fetch->hop.is_inside_headers) {
    return error_set(&fetch->error, ERROR_OUTSIDE, "the response breaks off inside its headers");
  }
  g_autofree char *first = g_strdup(get_header(fetch, "Content-Length", 0));
  const char *other = NULL;
  for (size_t i = 1; (other = get_header(fetch, "Content-Length", i)) != NULL; i++) {
    if (g_str_equal(first, other)) continue;
    return error_set(&fetch->error, ERROR_OUTSIDE,
                     "the response has Content-Length headers that differ");
  }
  return true;
}

/* A response with no body may still describe one in its headers, as the answer to a HEAD does. */
static bool begin_download(struct fetch *fetch, bool has_body) {
  assert(fetch->hop.download == NULL);
  bool to_file = fetch->file != NULL && get_number(fetch, CURLINFO_RESPONSE_CODE) / 100 == 2;
  struct download *download = fetch->hop.download =
      to_file ? download_new(fetch->file, fetch->file_limit)
              : download_new(NULL, fetch->memory_limit);
  if (!has_body) return true;

  const char *codings = NULL;
  for (size_t i = 0; fetch->decompress && (codings = get_header(fetch, "Content-Encoding", i));
       i++) {
    if (!download_add_codings(download, codings, &fetch->error)) return false;
  }
  curl_off_t announced = -1;
  libcurl.easy_getinfo(fetch->transfer.curl, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &announced);
  return announced < 0 || download_check_size(download, (size_t)announced, &fetch->error);
}

static size_t on_body(char *data, size_t unit, size_t size, void *context) {
  struct fetch *fetch = context;
  struct hop *hop = &fetch->hop;
  if (size == 0) return 0;
  if (!hop->failed && hop->download == NULL) hop->failed = !begin_download(fetch, true);
  if (!hop->failed) {
    hop->failed = !download_write(hop->download, (struct bytes){data, size}, &fetch->error);
  }
  /* A fault in a redirect's body matters only if the redirect turns out to be the response. */
  return hop->failed && !may_redirect(fetch) ? CURL_WRITEFUNC_ERROR : size;
}

static bool finish_download(struct fetch *fetch) {
  if (fetch->hop.failed) return false;
  if (fetch->hop.download == NULL) {
    /* No bytes came. If only the closing of the connection said so, they may have been lost. */
    bool ended_by_closing = get_number(fetch, CURLINFO_RESPONSE_CODE) == 200 &&
                            get_number(fetch, CURLINFO_HTTP_VERSION) < CURL_HTTP_VERSION_2_0 &&
                            !g_str_equal(fetch->method, "HEAD") &&
                            get_header(fetch, "Content-Length", 0) == NULL &&
                            get_header(fetch, "Transfer-Encoding", 0) == NULL;
    if (!begin_download(fetch, ended_by_closing)) return false;
  }
  return download_finish(fetch->hop.download, &fetch->error);
}

/* Redirects */

static bool may_leave_origin(const char *header_line) {
  static const char *const names[] = {"accept",          "accept-encoding",
                                      "accept-language", "cache-control",
                                      "expect",          "if-modified-since",
                                      "if-none-match",   "range",
                                      "user-agent",      NULL};
  g_autofree char *name = g_ascii_strdown(header_line, (gssize)strcspn(header_line, ":;"));
  return g_strv_contains(names, name);
}

/* Returns the caller's cookies without those that the response has set anew, or NULL for none. */
static char *cookies_not_replaced(const struct fetch *fetch) {
  GString *kept = g_string_new(NULL);
  g_auto(GStrv) cookies = g_strsplit(fetch->cookies, ";", -1);
  for (char **cookie = cookies; *cookie != NULL; cookie++) {
    size_t name_size = strcspn(g_strstrip(*cookie), "=") + 1;
    const char *set = NULL;
    for (size_t i = 0; (set = get_header(fetch, "Set-Cookie", i)) != NULL; i++) {
      if (strncmp(set, *cookie, name_size) == 0) break;
    }
    if (set == NULL) g_string_append_printf(kept, "%s%s", kept->len > 0 ? "; " : "", *cookie);
  }
  return g_string_free(kept, kept->len == 0);
}

/* Rewrites the request for the redirect's URL, which it takes over, and sends it. */
static void follow(struct fetch *fetch, CURLU *url) {
  if (get_number(fetch, CURLINFO_RESPONSE_CODE) == 303 && !g_str_equal(fetch->method, "HEAD")) {
    g_free(fetch->method);
    fetch->method = g_strdup("GET");
    g_clear_pointer(&fetch->upload, upload_close);
  }
  bool same_origin = url_same_origin(fetch->url, url);
  assert(same_origin || fetch->upload == NULL);

  struct curl_slist *headers = NULL;
  for (struct curl_slist *line = fetch->headers; line != NULL; line = line->next) {
    if (fetch->upload == NULL && g_ascii_strncasecmp(line->data, "Content-", 8) == 0) continue;
    if (same_origin || may_leave_origin(line->data)) {
      headers = libcurl.slist_append(headers, line->data);
    }
  }
  libcurl.slist_free_all(fetch->headers);
  fetch->headers = headers;

  char *cookies = same_origin && fetch->cookies != NULL ? cookies_not_replaced(fetch) : NULL;
  g_free(fetch->cookies);
  fetch->cookies = cookies;

  if (same_origin) url_inherit_login(url, fetch->url);
  libcurl.url_cleanup(fetch->url);
  fetch->url = url;
  fetch->redirects++;
  start_hop(fetch);
}

static bool may_follow(const struct fetch *fetch, CURLU *url) {
  long status = get_number(fetch, CURLINFO_RESPONSE_CODE);
  if (url_is_https(fetch->url) && !url_is_https(url)) return false;
  if (fetch->upload == NULL || status == 303) return true;
  return (status == 307 || status == 308) && url_same_origin(fetch->url, url);
}

/* Ending */

static void finish(struct fetch *fetch, bool succeeded) {
  assert(fetch->final_url == NULL);
  if (succeeded) {
    fetch->final_url = url_without_login(fetch->url);
  } else {
    /* Messages are logged and stored, and a path or a query often holds a key. */
    g_autofree char *origin = url_origin(fetch->url);
    error_prefix(&fetch->error, "%s %s", fetch->method, origin);
  }
  timeout_start(fetch->timeout, NEVER);
  fetch->done(fetch->context);
}

static void on_transferred(void *context, CURLcode code) {
  struct fetch *fetch = context;
  struct error *err = &fetch->error;
  if (code != CURLE_OK) {
    if (code == CURLE_COULDNT_CONNECT && fetch->hop.refused_an_address) {
      explain_private_address(fetch);
    } else if (code == CURLE_OUT_OF_MEMORY) {
      /* This is how libcurl 7.88 reports that limit of its own. */
      error_set(err, ERROR_OUTSIDE, "a header is over the limit of %d bytes, or memory ran out",
                CURL_MAX_HTTP_HEADER);
    } else if (!fetch->hop.failed) {
      transfer_explain(&fetch->transfer, code, err);
    }
    finish(fetch, false);
    return;
  }
  if (!check_framing(fetch)) {
    finish(fetch, false);
    return;
  }

  char *target = NULL;
  if (may_redirect(fetch)) {
    libcurl.easy_getinfo(fetch->transfer.curl, CURLINFO_REDIRECT_URL, &target);
  }
  CURLU *url = target != NULL ? url_parse(target, err) : NULL;
  if (target != NULL && url == NULL) {
    finish(fetch, error_prefix(err, "cannot follow a redirect"));
  } else if (url == NULL || !may_follow(fetch, url)) {
    finish(fetch, finish_download(fetch));
  } else if (fetch->redirects == fetch->redirect_limit) {
    finish(fetch, error_set(err, ERROR_OUTSIDE, "more than %d redirects", fetch->redirect_limit));
  } else {
    follow(fetch, g_steal_pointer(&url));
  }
  libcurl.url_cleanup(url);
}

static void on_timeout(void *context) {
  struct fetch *fetch = context;
  transfer_stop(fetch->transfers, &fetch->transfer);
  finish(fetch, timeout_explain(fetch->timeout, &fetch->error));
}

/* Starting */

/* Checks the request, and copies or opens all that it names. */
static bool take_request(struct fetch *fetch, const struct fetch_request *request,
                         struct error *err) {
  if (!header_is_token(request->method)) {
    return error_set(err, ERROR_INVALID, "the method must be one word, such as PUT");
  }
  if (!headers_check(request->headers, request->header_count, err)) return false;
  size_t size = strlen(request->method) + strlen(request->url);
  for (size_t i = 0; i < request->header_count; i++) {
    size += strlen(request->headers[i].name) + strlen(request->headers[i].value);
  }
  if (size > REQUEST_HEAD_LIMIT) {
    return error_set(err, ERROR_OUTSIDE,
                     "the URL and the headers have %zu bytes, which is over the limit of %d", size,
                     REQUEST_HEAD_LIMIT);
  }

  for (size_t i = 0; i < request->header_count; i++) {
    const char *name = request->headers[i].name;
    const char *value = request->headers[i].value + strspn(request->headers[i].value, " \t");
    if (g_ascii_strcasecmp(name, "Cookie") == 0 && *value != '\0' && fetch->cookies == NULL) {
      /* A request may have only one Cookie header, so libcurl must add these to its own. */
      fetch->cookies = g_strdup(value);
      continue;
    }
    /* To libcurl, "Name:" means to leave a header out, and "Name;" means to send it empty. */
    g_autofree char *line = g_strconcat(name, *value != '\0' ? ": " : ";", value, NULL);
    fetch->headers = libcurl.slist_append(fetch->headers, line);
  }
  /* Asking whether a large body is welcome costs a second with servers that do not answer. */
  fetch->headers = libcurl.slist_append(fetch->headers, "Expect:");

  fetch->url = url_parse(request->url, err);
  if (fetch->url == NULL) return false;
  if (request->piece_count > 0) {
    fetch->upload = upload_open(request->body, request->piece_count, err);
    if (fetch->upload == NULL) return false;
  }
  if (request->to_file != NULL) fetch->file = draft_open(request->to_file, err);
  return request->to_file == NULL || fetch->file != NULL;
}

struct fetch *fetch_start(struct transfers *transfers, const struct fetch_request *request,
                          void (*done)(void *context), void *context, struct error *err) {
  if (!libcurl_load(err)) return NULL;
  struct fetch *fetch = g_new(struct fetch, 1);
  *fetch = (struct fetch){.transfers = transfers,
                          .transfer = {.done = on_transferred, .context = fetch},
                          .timeout = timeout_new(transfers_loop(transfers), on_timeout, fetch),
                          .done = done,
                          .context = context,
                          .method = g_strdup(request->method),
                          .refuses_private = request->public_only,
                          .redirect_limit = request->redirects,
                          .public_only = request->public_only,
                          .decompress = request->decompress,
                          .memory_limit = request->memory_limit,
                          .file_limit = request->file_limit};
  transfer_open(&fetch->transfer, "http,https", request->ca_file);
  if (!take_request(fetch, request, err)) {
    fetch_free(fetch);
    return NULL;
  }

  CURL *curl = fetch->transfer.curl;
  libcurl.easy_setopt(curl, CURLOPT_USERAGENT, "luajobs/" LUAJOBS_VERSION);
  /* An empty name makes this handle keep cookies, without reading any from a file. */
  libcurl.easy_setopt(curl, CURLOPT_COOKIEFILE, "");
  /* A proxy would hide the address that the request goes to. */
  if (request->public_only) libcurl.easy_setopt(curl, CURLOPT_PROXY, "");
  libcurl.easy_setopt(curl, CURLOPT_OPENSOCKETFUNCTION, on_open_socket);
  libcurl.easy_setopt(curl, CURLOPT_OPENSOCKETDATA, fetch);
  libcurl.easy_setopt(curl, CURLOPT_PREREQFUNCTION, on_connected);
  libcurl.easy_setopt(curl, CURLOPT_PREREQDATA, fetch);
  libcurl.easy_setopt(curl, CURLOPT_READFUNCTION, on_read);
  libcurl.easy_setopt(curl, CURLOPT_READDATA, fetch);
  libcurl.easy_setopt(curl, CURLOPT_SEEKFUNCTION, on_seek);
  libcurl.easy_setopt(curl, CURLOPT_SEEKDATA, fetch);
  libcurl.easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
  libcurl.easy_setopt(curl, CURLOPT_HEADERDATA, fetch);
  libcurl.easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
  libcurl.easy_setopt(curl, CURLOPT_WRITEDATA, fetch);
  timeout_start(fetch->timeout, request->timeout_us);
  start_hop(fetch);
  return fetch;
}

bool fetch_result(const struct fetch *fetch, struct fetch_response *response, struct error *err) {
  if (fetch->final_url == NULL) {
    *err = fetch->error;
    return false;
  }
  *response = (struct fetch_response){.status = (int)get_number(fetch, CURLINFO_RESPONSE_CODE),
                                      .url = fetch->final_url,
                                      .body = download_body(fetch->hop.download)};
  return true;
}

bool fetch_next_header(struct fetch *fetch, struct header *header) {
  assert(fetch->final_url != NULL);
  struct curl_header *next =
      libcurl.easy_nextheader(fetch->transfer.curl, CURLH_HEADER, -1, fetch->last_header);
  fetch->last_header = next;
  if (next == NULL) return false;
  /* libcurl 7.88 leaves a line break in place of an empty value. */
  *header = (struct header){next->name, next->value + strspn(next->value, "\r\n \t")};
  return true;
}

void fetch_free(struct fetch *fetch) {
  if (fetch == NULL) return;
  transfer_stop(fetch->transfers, &fetch->transfer);
  transfer_close(&fetch->transfer);
  g_free(fetch->final_url);
  download_free(fetch->hop.download);
  draft_close(fetch->file);
  upload_close(fetch->upload);
  libcurl.url_cleanup(fetch->url);
  libcurl.slist_free_all(fetch->headers);
  g_free(fetch->cookies);
  g_free(fetch->method);
  timeout_free(fetch->timeout);
  g_free(fetch);
}
