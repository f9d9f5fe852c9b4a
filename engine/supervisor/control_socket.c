#include "supervisor/control_socket.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { BACKLOG = 16, PATIENCE_MS = 2000 };

/* The zero byte with which the path starts makes the name an abstract one. */
static struct sockaddr_un address_of(int64_t engine) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  g_snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "luajobs/%" PRId64, engine);
  return address;
}

int control_socket_open(int64_t engine, struct error *err) {
  struct sockaddr_un address = address_of(engine);
  int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (fd >= 0 && bind(fd, (struct sockaddr *)&address, sizeof address) == 0 &&
      listen(fd, BACKLOG) == 0) {
    return fd;
  }
  error_set(err, ERROR_OUTSIDE, "cannot open the engine's control socket: %s", g_strerror(errno));
  if (fd >= 0) close(fd);
  return -1;
}

void control_socket_answer(int fd, const char *trouble, int listener) {
  for (int i = 0; i < BACKLOG; i++) {
    int caller = accept4(fd, NULL, NULL, SOCK_CLOEXEC);
    if (caller < 0) return;
    struct ucred peer;
    socklen_t size = sizeof peer;
    bool is_trusted = getsockopt(caller, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
                      (peer.uid == geteuid() || peer.uid == 0);
    struct message answer = {MESSAGE_HEALTH};
    g_strlcpy(answer.text, trouble != NULL ? trouble : "", sizeof answer.text);
    channel_send(caller, &answer, is_trusted ? listener : -1);
    close(caller);
  }
}

bool control_socket_ask(int64_t engine, struct message *answer, int *listener) {
  struct sockaddr_un address = address_of(engine);
  int passed_fd = -1;
  int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  bool has_answered = fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof address) == 0 &&
                      poll(&(struct pollfd){fd, POLLIN}, 1, PATIENCE_MS) == 1 &&
                      channel_receive(fd, answer, &passed_fd);
  if (fd >= 0) close(fd);
  if (listener != NULL) *listener = passed_fd;
  if (listener == NULL && passed_fd >= 0) close(passed_fd);
  answer->text[sizeof answer->text - 1] = '\0';
  return has_answered;
}
