#include "io/brief_wait.h"

#include <glib.h>
#include <poll.h>

/* This is about what a job's share of a commit costs if it waits on the loop instead. */
#define BRIEF_WAIT_US 100
/* A slow peer is still tried after this many requests, in case it has become quick. */
#define MOST_SKIPS 255

bool brief_wait_for_input(struct brief_wait *wait, int fd) {
  if (wait->skips > 0) {
    wait->skips--;
    return false;
  }
  struct pollfd peer = {fd, POLLIN};
  bool has_come = ppoll(&peer, 1, &(struct timespec){.tv_nsec = BRIEF_WAIT_US * 1000L}, NULL) == 1;
  wait->skips = has_come ? 0 : wait->next_skips;
  wait->next_skips = has_come ? 0 : MIN(2 * wait->next_skips + 1, MOST_SKIPS);
  return has_come;
}
