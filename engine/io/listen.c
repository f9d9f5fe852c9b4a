#include "io/listen.h"

#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <netdb.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

/* The system lowers this to its own limit. Clients wait here while no process accepts. */
enum { BACKLOG = 65535 };
enum { FIRST_INHERITED_FD = 3 };

static struct addrinfo *resolve(const char *address, struct error *err) {
  const char *colon = strrchr(address, ':');
  if (colon == NULL || !g_ascii_string_to_unsigned(colon + 1, 10, 0, 65535, NULL, NULL)) {
    error_set(err, ERROR_INVALID, "expected HOST:PORT, such as 127.0.0.1:8080");
    return NULL;
  }
  size_t length = (size_t)(colon - address);
  bool bracketed = length >= 2 && address[0] == '[' && address[length - 1] == ']';
  g_autofree char *host =
      bracketed ? g_strndup(address + 1, length - 2) : g_strndup(address, length);
  if (!bracketed && strchr(host, ':') != NULL) {
    error_set(err, ERROR_INVALID, "an IPv6 address goes in brackets, such as [::1]:8080");
    return NULL;
  }

  struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
  struct addrinfo *found = NULL;
  int status = getaddrinfo(*host != '\0' ? host : "127.0.0.1", colon + 1, &hints, &found);
  if (status != 0) error_set(err, ERROR_OUTSIDE, "%s", gai_strerror(status));
  return status == 0 ? found : NULL;
}

static int listen_at(const struct addrinfo *local, struct error *err) {
  int on = 1;
  int fd = socket(local->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
      bind(fd, local->ai_addr, local->ai_addrlen) == 0 && listen(fd, BACKLOG) == 0) {
    return fd;
  }
  error_set(err, ERROR_OUTSIDE, "%s", g_strerror(errno));
  if (fd >= 0) close(fd);
  return -1;
}

static char *bound_address(int fd) {
  struct sockaddr_storage local = {0};
  socklen_t size = sizeof local;
  char host[NI_MAXHOST] = "";
  char port[NI_MAXSERV] = "";
  getsockname(fd, (struct sockaddr *)&local, &size);
  getnameinfo((struct sockaddr *)&local, size, host, sizeof host, port, sizeof port,
              NI_NUMERICHOST | NI_NUMERICSERV);
  return g_strdup_printf(local.ss_family == AF_INET6 ? "[%s]:%s" : "%s:%s", host, port);
}

int listen_open(const char *address, char **bound, struct error *err) {
  int fd = -1;
  struct addrinfo *candidates = resolve(address, err);
  for (struct addrinfo *local = candidates; local != NULL; local = local->ai_next) {
    fd = listen_at(local, err);
    /* A busy port must not pass for free because the name has a second address. */
    if (fd >= 0 || errno == EADDRINUSE) break;
  }
  if (candidates != NULL) freeaddrinfo(candidates);

  if (fd < 0) {
    error_prefix(err, "cannot listen on \"%s\"", address);
    return -1;
  }
  *bound = bound_address(fd);
  return fd;
}

static int socket_option(int fd, int name) {
  int value = 0;
  getsockopt(fd, SOL_SOCKET, name, &value, &(socklen_t){sizeof value});
  return value;
}

int listen_adopt(int fd, char **bound, struct error *err) {
  int family = socket_option(fd, SO_DOMAIN);
  if ((family != AF_INET && family != AF_INET6) || !socket_option(fd, SO_ACCEPTCONN)) {
    error_set(err, ERROR_INVALID,
              "the socket that was passed to the engine is not a listening TCP socket; "
              "give its unit ListenStream=HOST:PORT and Accept=no");
    close(fd);
    return -1;
  }
  fcntl(fd, F_SETFD, FD_CLOEXEC);
  fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
  *bound = bound_address(fd);
  return fd;
}

bool listen_is_at(int fd, const char *address) {
  struct sockaddr_storage own = {0};
  socklen_t size = sizeof own;
  getsockname(fd, (struct sockaddr *)&own, &size);
  bool is_at = false;
  struct addrinfo *candidates = resolve(address, &(struct error){0});
  for (struct addrinfo *local = candidates; local != NULL; local = local->ai_next) {
    is_at = is_at || (local->ai_addrlen == size && memcmp(local->ai_addr, &own, size) == 0);
  }
  if (candidates != NULL) freeaddrinfo(candidates);
  return is_at;
}

static int64_t take_variable(const char *name) {
  const char *text = g_getenv(name);
  int64_t number = text != NULL ? g_ascii_strtoll(text, NULL, 10) : 0;
  g_unsetenv(name);
  return number;
}

bool listen_inherit(int *fd, char **bound, struct error *err) {
  int64_t pid = take_variable("LISTEN_PID");
  int64_t count = take_variable("LISTEN_FDS");
  g_unsetenv("LISTEN_FDNAMES");
  *fd = -1;
  if (pid != getpid() || count == 0) return true;
  if (count != 1) {
    return error_set(err, ERROR_INVALID,
                     "the engine serves one socket, but was passed %" G_GINT64_FORMAT
                     "; give its unit one ListenStream",
                     count);
  }
  *fd = listen_adopt(FIRST_INHERITED_FD, bound, err);
  return *fd >= 0;
}
