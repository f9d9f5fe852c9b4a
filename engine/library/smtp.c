#include "library/smtp.h"

#include <arpa/inet.h>
#include <assert.h>
#include <fcntl.h>
#include <glib.h>
#include <ifaddrs.h>
#include <limits.h>
#include <net/if.h>
#include <stdatomic.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "base/thread.h"
#include "io/timeout.h"
#include "library/address.h"
#include "library/transfer.h"
#include "library/upload.h"

/* This much of an attached file is read to tell its charset. */
enum { CHARSET_SAMPLE_SIZE = 1 << 20 };
/* No more lines of a reply are kept once it has this many bytes. */
enum { QUOTED_REPLY_SIZE = 500 };

struct smtp {
  uv_async_t ended; /* The thread signals this just before it ends. */
  struct timeout *timeout;
  void (*done)(void *context);
  void *context;
  char *url;
  GThread *thread; /* This is NULL once the thread has been joined. */

  /* Only the thread touches these while it runs. */
  struct transfer transfer;
  struct curl_slist *recipients;
  struct curl_slist *headers;
  curl_mime *body;
  CURLcode code;
  GString *refusal; /* This is the 4xx or 5xx reply that ended the exchange, or else empty. */
  bool is_refusal_whole;
  const struct curl_slist *asked; /* This is the recipient whose reply is due, or NULL. */
  bool awaits_sender_reply;
  bool needs_utf8; /* An address is not ASCII, so the server must offer SMTPUTF8. */
  bool offers_utf8;

  /* The thread and the loop share these. */
  atomic_bool interrupted;
  GMutex lock;
  GHashTable *sockets; /* The lock guards this set of the open sockets. */
};

/* Checking */

static bool check_address(const char *address, struct error *err) {
  if (*address != '\0' && strpbrk(address, "\r\n<>") == NULL) return true;
  g_autofree char *shown = g_strescape(address, NULL);
  return error_set(err, ERROR_INVALID, "\"%s\" is not a mail address", shown);
}

/* A line break may only fold a header: CRLF, a space, and more of the value. */
static bool check_headers(const char *const *headers, struct error *err) {
  for (; *headers != NULL; headers++) {
    for (const char *at = *headers; (at = strpbrk(at, "\r\n")) != NULL; at += 2) {
      if (!g_str_has_prefix(at, "\r\n ") || !g_ascii_isgraph(at[3])) {
        return error_set(err, ERROR_INVALID, "the header \"%.*s\" holds a line break",
                         (int)strcspn(*headers, ":\r\n"), *headers);
      }
    }
  }
  return true;
}

static bool check(const struct smtp_server *server, const struct smtp_message *message,
                  struct error *err) {
  if (server->user != NULL && server->security == SMTP_PLAIN) {
    return error_set(err, ERROR_INVALID, "a password is never sent without encryption");
  }
  for (const char *const *address = message->recipients; *address != NULL; address++) {
    if (!check_address(*address, err)) return false;
  }
  for (size_t i = 0; i < message->attachment_count; i++) {
    const char *path = message->attachments[i].path;
    const char *fault = path != NULL ? upload_check_file(path) : NULL;
    if (fault != NULL) return error_set(err, ERROR_OUTSIDE, "cannot attach %s: %s", path, fault);
    if (!check_headers(message->attachments[i].headers, err)) return false;
  }
  return check_address(message->sender, err) && check_headers(message->headers, err);
}

/* The message */

static struct curl_slist *list_of(const char *const *lines) {
  struct curl_slist *list = NULL;
  for (; *lines != NULL; lines++) list = libcurl.slist_append(list, *lines);
  return list;
}

static void add_text(curl_mime *parent, struct bytes text, const char *type) {
  if (text.data == NULL) return;
  curl_mimepart *part = libcurl.mime_addpart(parent);
  libcurl.mime_data(part, text.data, text.size);
  libcurl.mime_type(part, type);
  libcurl.mime_encoder(part, "quoted-printable");
}

/* Returns the charset that the content shows, or NULL: a wrong label would be worse than none. */
static const char *find_charset(const struct smtp_attachment *attachment) {
  struct bytes text = attachment->content;
  g_autofree char *sample = NULL;
  if (attachment->path != NULL) {
    int fd = open(attachment->path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return NULL;
    sample = g_malloc(CHARSET_SAMPLE_SIZE);
    ssize_t size = read(fd, sample, CHARSET_SAMPLE_SIZE);
    close(fd);
    if (size < 0) return NULL;
    text = (struct bytes){sample, (size_t)size};
  }
  assert(text.data != NULL);
  const char *end = NULL;
  if (g_utf8_validate_len(text.data, text.size, &end)) return "utf-8";
  /* The end of the sample may cut a character in two. */
  if (sample != NULL && end - sample > CHARSET_SAMPLE_SIZE - 4) return "utf-8";
  bool has_utf16_mark = text.size >= 2 && (memcmp(text.data, "\xff\xfe", 2) == 0 ||
                                           memcmp(text.data, "\xfe\xff", 2) == 0);
  return has_utf16_mark ? "utf-16" : NULL;
}

static void add_attachment(curl_mime *parent, const struct smtp_attachment *attachment) {
  curl_mimepart *part = libcurl.mime_addpart(parent);
  if (attachment->path != NULL) {
    libcurl.mime_filedata(part, attachment->path);
  } else {
    libcurl.mime_data(part, attachment->content.data, attachment->content.size);
  }
  g_autofree char *lower = g_ascii_strdown(attachment->type, -1);
  bool lacks_charset = g_str_has_prefix(lower, "text/") && strstr(lower, "charset=") == NULL;
  const char *charset = lacks_charset ? find_charset(attachment) : NULL;
  g_autofree char *type =
      g_strconcat(attachment->type, charset != NULL ? "; charset=" : NULL, charset, NULL);
  libcurl.mime_type(part, type);
  libcurl.mime_headers(part, list_of(attachment->headers), true);
  libcurl.mime_encoder(part, "base64");
}

static curl_mime *compose(CURL *curl, const struct smtp_message *message) {
  curl_mime *body = libcurl.mime_init(curl);
  curl_mime *texts = body;
  if (message->text.data != NULL && message->html.data != NULL) {
    texts = libcurl.mime_init(curl);
    curl_mimepart *part = libcurl.mime_addpart(body);
    libcurl.mime_subparts(part, texts);
    libcurl.mime_type(part, "multipart/alternative");
  }
  add_text(texts, message->text, "text/plain; charset=utf-8");
  add_text(texts, message->html, "text/html; charset=utf-8");
  for (size_t i = 0; i < message->attachment_count; i++) {
    add_attachment(body, &message->attachments[i]);
  }
  return body;
}

/* The thread */

static int on_socket_opened(void *context, curl_socket_t fd, curlsocktype purpose) {
  struct smtp *smtp = context;
  g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&smtp->lock);
  g_hash_table_add(smtp->sockets, GINT_TO_POINTER(fd));
  return smtp->interrupted ? CURL_SOCKOPT_ERROR : CURL_SOCKOPT_OK;
}

static int close_socket(void *context, curl_socket_t fd) {
  struct smtp *smtp = context;
  g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&smtp->lock);
  g_hash_table_remove(smtp->sockets, GINT_TO_POINTER(fd));
  return close(fd);
}

/* Ends a name lookup, which has no socket to shut down. */
static int on_progress(void *context, curl_off_t to_receive, curl_off_t received,
                       curl_off_t to_send, curl_off_t sent) {
  const struct smtp *smtp = context;
  return smtp->interrupted;
}

/* Each line of a reply starts with its code, and all but the last have a hyphen after that. The
 * cause of a refusal is often on its first line, and only a link on its last. */
static size_t on_reply(char *line, size_t unit, size_t size, void *context) {
  struct smtp *smtp = context;
  if (size < strlen("250\n")) return size;
  bool is_last = line[3] != '-';
  bool is_refusal = line[0] == '4' || line[0] == '5';
  if (is_refusal && !smtp->is_refusal_whole) {
    g_autofree char *text = g_strchomp(g_strndup(line, MIN(size, QUOTED_REPLY_SIZE)));
    if (smtp->refusal->len < QUOTED_REPLY_SIZE) {
      if (smtp->refusal->len > 0) g_string_append_c(smtp->refusal, ' ');
      text_append_visible(smtp->refusal, bytes_of(text));
    }
    smtp->is_refusal_whole = is_last;
  } else if (is_last && strncmp(line, "25", 2) == 0) {
    /* The exchange goes on, as it does with HELO after a server has refused EHLO. */
    g_string_truncate(smtp->refusal, 0);
    smtp->is_refusal_whole = false;
    if (smtp->asked != NULL) smtp->asked = smtp->asked->next;
    if (smtp->awaits_sender_reply) smtp->asked = smtp->recipients;
    smtp->awaits_sender_reply = false;
  }
  if (size >= strlen("250-SMTPUTF8") && strncmp(line, "250", 3) == 0 &&
      g_ascii_strncasecmp(line + 4, "SMTPUTF8", 8) == 0) {
    smtp->offers_utf8 = true;
  }
  return size;
}

/* libcurl calls this between the greeting and the message. It would send an address that is not
 * ASCII even to a server that cannot take one, which RFC 6531 forbids. */
static int on_greeted(void *context, char *address, char *local_address, int port, int local_port) {
  struct smtp *smtp = context;
  smtp->awaits_sender_reply = true;
  return smtp->needs_utf8 && !smtp->offers_utf8 ? CURL_PREREQFUNC_ABORT : CURL_PREREQFUNC_OK;
}

/* The caller holds the lock. */
static void shut_sockets(struct smtp *smtp, int how) {
  GHashTableIter sockets;
  g_hash_table_iter_init(&sockets, smtp->sockets);
  for (void *fd; g_hash_table_iter_next(&sockets, &fd, NULL);) shutdown(GPOINTER_TO_INT(fd), how);
}

static void *exchange(void *context) {
  struct smtp *smtp = context;
  smtp->code = libcurl.easy_perform(smtp->transfer.curl);
  /* Closing says QUIT, and would wait for the answer. If none came, the job could time out and send
   * again a message that the server has taken. */
  g_mutex_lock(&smtp->lock);
  shut_sockets(smtp, SHUT_RD);
  g_mutex_unlock(&smtp->lock);
  transfer_close(&smtp->transfer);
  uv_async_send(&smtp->ended);
  return NULL;
}

/* The loop's side */

static void interrupt(void *context) {
  struct smtp *smtp = context;
  g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&smtp->lock);
  smtp->interrupted = true;
  shut_sockets(smtp, SHUT_RDWR);
}

static void on_ended(uv_async_t *ended) {
  struct smtp *smtp = ended->data;
  g_thread_join(g_steal_pointer(&smtp->thread));
  timeout_start(smtp->timeout, NEVER);
  smtp->done(smtp->context);
}

/* Returns the name to greet the server with. RFC 5321 asks for this machine's full domain name, or
 * for its address in brackets if it has none. libcurl would send only the name's first label. */
static char *greeting_name(const char *server_host) {
  const char *name = g_get_host_name();
  if (g_regex_match_simple("^(?!localhost\\.)([a-z0-9][a-z0-9-]*\\.)+[a-z][a-z0-9-]*$", name,
                           G_REGEX_CASELESS, 0)) {
    return g_strdup(name);
  }
  char address[INET_ADDRSTRLEN] = "127.0.0.1";
  bool is_local = g_str_equal(server_host, "localhost") || g_str_equal(server_host, "::1") ||
                  g_str_has_prefix(server_host, "127.");
  struct ifaddrs *interfaces = NULL;
  if (!is_local && getifaddrs(&interfaces) == 0) {
    for (const struct ifaddrs *each = interfaces; each != NULL; each = each->ifa_next) {
      if (each->ifa_addr != NULL && each->ifa_addr->sa_family == AF_INET &&
          (each->ifa_flags & (IFF_UP | IFF_LOOPBACK)) == IFF_UP) {
        uv_ip_name(each->ifa_addr, address, sizeof address);
        break;
      }
    }
    freeifaddrs(interfaces);
  }
  return g_strdup_printf("[%s]", address);
}

static void configure(struct smtp *smtp, const struct smtp_server *server, const char *host,
                      const struct smtp_message *message) {
  transfer_open(&smtp->transfer, "smtp,smtps", server->ca_file);
  CURL *curl = smtp->transfer.curl;
  smtp->url = g_strdup_printf(strchr(host, ':') != NULL ? "%s://[%s]:%d" : "%s://%s:%d",
                              server->security == SMTP_TLS ? "smtps" : "smtp", host, server->port);
  smtp->recipients = list_of(message->recipients);
  smtp->headers = list_of(message->headers);
  smtp->body = compose(curl, message);
  smtp->needs_utf8 = !g_str_is_ascii(message->sender);
  for (const char *const *address = message->recipients; *address != NULL; address++) {
    smtp->needs_utf8 |= !g_str_is_ascii(*address);
  }

  /* libcurl greets the server with the URL's path. */
  g_autofree char *name = greeting_name(host);
  g_autofree char *path = g_uri_escape_string(name, NULL, FALSE);
  g_autofree char *url = g_strconcat(smtp->url, "/", path, NULL);
  libcurl.easy_setopt(curl, CURLOPT_URL, url);
  /* The proxies in the environment are meant for the web, but libcurl would use ALL_PROXY. */
  libcurl.easy_setopt(curl, CURLOPT_PROXY, "");
  libcurl.easy_setopt(curl, CURLOPT_USE_SSL,
                      (long)(server->security == SMTP_PLAIN ? CURLUSESSL_NONE : CURLUSESSL_ALL));
  /* Whatever our timeout, libcurl would give up on an answer after two minutes, and a message that
   * the server then took would be sent again. */
  libcurl.easy_setopt(curl, CURLOPT_SERVER_RESPONSE_TIMEOUT, (long)(INT_MAX / 1000));
  libcurl.easy_setopt(curl, CURLOPT_USERNAME, server->user);
  libcurl.easy_setopt(curl, CURLOPT_PASSWORD, server->password);
  libcurl.easy_setopt(curl, CURLOPT_MAIL_FROM, message->sender);
  libcurl.easy_setopt(curl, CURLOPT_MAIL_RCPT, smtp->recipients);
  libcurl.easy_setopt(curl, CURLOPT_HTTPHEADER, smtp->headers);
  libcurl.easy_setopt(curl, CURLOPT_MIMEPOST, smtp->body);

  libcurl.easy_setopt(curl, CURLOPT_SOCKOPTFUNCTION, on_socket_opened);
  libcurl.easy_setopt(curl, CURLOPT_SOCKOPTDATA, smtp);
  libcurl.easy_setopt(curl, CURLOPT_CLOSESOCKETFUNCTION, close_socket);
  libcurl.easy_setopt(curl, CURLOPT_CLOSESOCKETDATA, smtp);
  libcurl.easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
  libcurl.easy_setopt(curl, CURLOPT_XFERINFODATA, smtp);
  libcurl.easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  libcurl.easy_setopt(curl, CURLOPT_PREREQFUNCTION, on_greeted);
  libcurl.easy_setopt(curl, CURLOPT_PREREQDATA, smtp);
  libcurl.easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_reply);
  libcurl.easy_setopt(curl, CURLOPT_HEADERDATA, smtp);
}

struct smtp *smtp_start(uv_loop_t *loop, const struct smtp_server *server,
                        const struct smtp_message *message, void (*done)(void *context),
                        void *context, struct error *err) {
  if (!check(server, message, err) || !libcurl_load(err)) return NULL;
  g_autofree char *host = address_ascii_name(server->host, err);
  if (host == NULL) return NULL;
  struct smtp *smtp = g_new(struct smtp, 1);
  *smtp = (struct smtp){.ended.data = smtp,
                        .timeout = timeout_new(loop, interrupt, smtp),
                        .done = done,
                        .context = context,
                        .refusal = g_string_new(NULL),
                        .sockets = g_hash_table_new(NULL, NULL)};
  g_mutex_init(&smtp->lock);
  uv_async_init(loop, &smtp->ended, on_ended);
  configure(smtp, server, host, message);
  smtp->thread = thread_start("smtp", exchange, smtp);
  timeout_start(smtp->timeout, server->timeout_us);
  return smtp;
}

bool smtp_result(const struct smtp *smtp, struct error *err) {
  assert(smtp->thread == NULL);
  if (smtp->code == CURLE_OK) return true;
  if (smtp->interrupted) {
    timeout_explain(smtp->timeout, err);
  } else if (smtp->code == CURLE_ABORTED_BY_CALLBACK && smtp->needs_utf8) {
    error_set(err, ERROR_OUTSIDE,
              "an address is not ASCII before its @, and the server does not offer SMTPUTF8");
  } else if (smtp->refusal->len > 0) {
    error_set(err, ERROR_OUTSIDE, "the server answered: %s", smtp->refusal->str);
    if (smtp->asked != NULL) error_prefix(err, "for the recipient %s", smtp->asked->data);
  } else {
    transfer_explain(&smtp->transfer, smtp->code, err);
    if (smtp->code == CURLE_RECV_ERROR) error_prefix(err, "the server did not finish its answer");
  }
  return error_prefix(err, "cannot send mail through %s", smtp->url);
}

static void on_closed(uv_handle_t *ended) {
  g_free(ended->data);
}

void smtp_free(struct smtp *smtp) {
  if (smtp == NULL) return;
  if (smtp->thread != NULL) {
    interrupt(smtp);
    g_thread_join(smtp->thread);
  }
  libcurl.mime_free(smtp->body);
  libcurl.slist_free_all(smtp->headers);
  libcurl.slist_free_all(smtp->recipients);
  g_string_free(smtp->refusal, TRUE);
  g_free(smtp->url);
  g_mutex_clear(&smtp->lock);
  g_hash_table_unref(smtp->sockets);
  timeout_free(smtp->timeout);
  uv_close((uv_handle_t *)&smtp->ended, on_closed);
}
