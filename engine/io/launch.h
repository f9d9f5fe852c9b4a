/* launch.h: the system calls that start a child; child.h has the promises that they keep. */
#pragma once

#include <sys/types.h>

#include "io/child.h"

struct launch {
  pid_t pid;
  int pidfd;     /* It becomes readable when the process exits. */
  int tether[2]; /* Closing either end of this pipe kills the process group. */
};

/* Starts the program with the three descriptors as its standard streams. For -1 it gets /dev/null
 * as input, or this process's output. The caller reaps it and closes the result's descriptors. */
bool launch_program(const struct child_options *options, const int streams[3],
                    struct launch *launch, struct error *err);
