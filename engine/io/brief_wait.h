/* brief_wait.h: blocks for a peer that usually answers at once.
 *
 * A job that waits on the loop keeps one of its worker's few slots until the next commit, so short
 * jobs pay for a commit every two or three of them, which costs more than they do. Jobs that get
 * their answers here share one commit by the hundred. */
#pragma once

#include <stdbool.h>

/* How quick one peer has been. Start it as all zeros. */
struct brief_wait {
  int skips;      /* The wait is left out for so many more requests. */
  int next_skips; /* This doubles with each wait that is in vain, until one is not. */
};

/* Blocks for about a tenth of a millisecond at most, and says whether the descriptor became
 * readable in that time. It seldom blocks for a peer that has been slower than that. */
bool brief_wait_for_input(struct brief_wait *wait, int fd);
