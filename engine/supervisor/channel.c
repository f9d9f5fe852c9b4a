#include "supervisor/channel.h"

#include <stdalign.h>
#include <sys/socket.h>

bool channel_send(int fd, const struct message *message, int passed_fd) {
  alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof passed_fd)] = {0};
  struct iovec body = {(void *)message, sizeof *message};
  struct msghdr packet = {.msg_iov = &body, .msg_iovlen = 1};
  if (passed_fd >= 0) {
    packet.msg_control = control;
    packet.msg_controllen = sizeof control;
    struct cmsghdr *header = (struct cmsghdr *)control;
    *header = (struct cmsghdr){CMSG_LEN(sizeof passed_fd), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(header), &passed_fd, sizeof passed_fd);
  }
  return sendmsg(fd, &packet, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0;
}

bool channel_receive(int fd, struct message *message, int *passed_fd) {
  alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof *passed_fd)];
  struct iovec body = {message, sizeof *message};
  struct msghdr packet = {
      .msg_iov = &body, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
  if (recvmsg(fd, &packet, MSG_DONTWAIT | MSG_CMSG_CLOEXEC) != sizeof *message) return false;
  if (passed_fd == NULL) return true;
  struct cmsghdr *header = CMSG_FIRSTHDR(&packet);
  *passed_fd = -1;
  if (header != NULL) memcpy(passed_fd, CMSG_DATA(header), sizeof *passed_fd);
  return true;
}
