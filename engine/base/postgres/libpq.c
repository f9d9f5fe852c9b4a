#include "base/postgres/libpq.h"

#include "base/text.h"

LIBRARY_DEFINE(libpq, LIBPQ_FUNCTIONS, "PostgreSQL")

static const char *option_of(const PQconninfoOption *options, const char *name) {
  while (options->keyword != NULL && strcmp(options->keyword, name) != 0) options++;
  return options->val != NULL ? options->val : "";
}

/* libpq's own messages about a bad address quote it, password and all. With a stray "@" or "/" in
 * the password, or no host after it, it takes part of that for the host or the port, and would
 * quote those. */
char *libpq_name_address(const char *url) {
  PQconninfoOption *options = text_has_stray_at(url) ? NULL : libpq.conninfoParse(url, NULL);
  if (options == NULL) return NULL;
  const char *port = option_of(options, "port");
  char *name = NULL;
  if (port[strspn(port, "0123456789,")] == '\0') {
    name = g_strdup_printf("postgres://%s%s%s/%s", option_of(options, "host"),
                           port[0] != '\0' ? ":" : "", port, option_of(options, "dbname"));
  }
  libpq.conninfoFree(options);
  return name;
}

/* Other clients have options that libpq lacks, such as Prisma's "schema". */
bool libpq_check_options(const char *url, struct error *err) {
  const char *query = strchr(url, '?');
  if (query == NULL || strchr(query, '@') != NULL) return true; /* It may be in a password. */
  g_auto(GStrv) options = g_strsplit(query + 1, "&", -1);
  for (char **option = options; *option != NULL; option++) {
    int size = (int)strspn(*option, G_CSET_a_2_z G_CSET_A_2_Z "_-");
    if (size == 0 || (*option)[size] != '=') continue;
    /* The value is the only one that every option takes, since "ssl" takes no other. */
    g_autofree char *alone = g_strdup_printf("postgres://?%.*s=true", size, *option);
    PQconninfoOption *parsed = libpq.conninfoParse(alone, NULL);
    if (parsed == NULL) {
      return error_set(err, ERROR_INVALID, "a postgres:// address has no option \"%.*s\"", size,
                       *option);
    }
    libpq.conninfoFree(parsed);
  }
  return true;
}

static void drop_notice(void *context, const char *message) {}

PGconn *libpq_connect(const char *url) {
  /* The options before the address are defaults, which the address may override. */
  const char *names[] = {
      "connect_timeout",           "keepalives_idle", "keepalives_interval", "tcp_user_timeout",
      "fallback_application_name", "dbname",          "client_encoding",     NULL};
  const char *values[] = {"5", KEEPALIVE_S, KEEPALIVE_S, "60000", "luajobs", url, "UTF8", NULL};
  PGconn *handle = libpq.connectdbParams(names, values, true);
  libpq.setNoticeProcessor(handle, drop_notice, NULL);
  return handle;
}

/* libpq may read as little as 8 KB of a TLS record, which can hold 16 KB. OpenSSL has then taken
 * the rest off the socket, so polling would never show it. */
bool libpq_has_decrypted_input(PGconn *handle) {
  const SSL *tls = libpq.sslStruct(handle, "OpenSSL");
  return tls != NULL && libpq.pending(tls) > 0;
}

void libpq_cancel(PGconn *handle) {
  PGcancel *cancel = libpq.getCancel(handle);
  char ignored[256];
  libpq.cancel(cancel, ignored, sizeof ignored);
  libpq.freeCancel(cancel);
}
