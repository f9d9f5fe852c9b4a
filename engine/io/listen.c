#include "io/listen.h"

#include <errno.h>
#include <glib.h>
#include <netdb.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "io/libmhd.h"

/* The system lowers this to its own limit. Clients wait here while no process accepts. */
enum { BACKLOG = 65535 };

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
  /* Without the library, clients would queue at a socket that no process can serve. */
  struct addrinfo *candidates = libmhd_load(err) ? resolve(address, err) : NULL;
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
