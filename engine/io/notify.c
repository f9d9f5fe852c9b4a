#include "io/notify.h"

#include <glib.h>
#include <inttypes.h>
#include <stddef.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/clock.h"

#define VARIABLE "NOTIFY_SOCKET"

struct notifier {
  struct sockaddr_un address;
  socklen_t size;
};

struct notifier *notifier_new(void) {
  const char *path = g_getenv(VARIABLE);
  struct notifier notifier = {.address.sun_family = AF_UNIX};
  if (path == NULL || (path[0] != '/' && path[0] != '@')) return NULL;
  size_t size = g_strlcpy(notifier.address.sun_path, path, sizeof notifier.address.sun_path);
  if (size >= sizeof notifier.address.sun_path) return NULL;
  if (path[0] == '@') notifier.address.sun_path[0] = '\0'; /* The name is an abstract one. */
  notifier.size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + size);
  g_unsetenv(VARIABLE);
  return g_memdup2(&notifier, sizeof notifier);
}

void notifier_free(struct notifier *notifier) {
  g_free(notifier);
}

/* A manager's queue can be full while a machine boots, so this waits, but not for ever. If it fails
 * even so, the manager's own timeout reports that. */
static void tell(const struct notifier *notifier, const char *text) {
  int fd = notifier != NULL ? socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0) : -1;
  if (fd < 0) return;
  setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){.tv_sec = 1}, sizeof(struct timeval));
  sendto(fd, text, strlen(text), MSG_NOSIGNAL, (const struct sockaddr *)&notifier->address,
         notifier->size);
  close(fd);
}

void notify_ready(struct notifier *notifier, const char *status) {
  g_autofree char *line = g_utf8_make_valid(status, (gssize)strcspn(status, "\n"));
  g_autofree char *text = g_strconcat("READY=1\nSTATUS=", line, NULL);
  tell(notifier, text);
}

void notify_reloading(struct notifier *notifier) {
  g_autofree char *text =
      g_strdup_printf("RELOADING=1\nMONOTONIC_USEC=%" PRId64, clock_steady_us());
  tell(notifier, text);
}

void notify_stopping(struct notifier *notifier) {
  tell(notifier, "STOPPING=1");
}
