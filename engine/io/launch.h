/* launch.h: the system calls that start a child; child.h has the promises that they keep. */
#pragma once

#include <sys/types.h>

#include "io/child.h"

struct launch {
  pid_t pid;
  int pidfd;     /* readable once the process has exited */
  int tether[2]; /* closing either kills its process group */
};

/* Starts the program with the three descriptors as its standard streams. For -1 it gets /dev/null
 * as input, or this process's output. The caller reaps it and closes the result's descriptors. */
bool launch_program(const struct child_options *options, const int streams[3],
                    struct launch *launch, struct error *err);
