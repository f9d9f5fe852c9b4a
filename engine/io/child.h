/* child.h: a program run for a job, and the pipes to it.
 *
 * A child leads a process group of its own. The whole group is killed when the child is freed,
 * and also when this process ends, even by SIGKILL. A program that leaves the group escapes.
 *
 * It inherits the environment, and those standard outputs that are not piped. It gets no other
 * descriptor unless its options give one, and no ignored signal and no signal mask. */
#pragma once

#include <stdint.h>
#include <uv.h>

#include "base/bytes.h"
#include "base/error.h"

struct child;

enum child_output {
  CHILD_INHERIT, /* It writes where this process does. */
  CHILD_CAPTURE, /* Its standard output and standard error are collected until it exits. */
  CHILD_STREAM,  /* Its standard output is read on demand, with child_read. */
};

struct child_options {
  /* Both lists end with NULL. The first argument is looked up on the engine's PATH. In the
   * environment, which may be NULL, "NAME=value" sets a variable and "NAME" removes one. */
  const char *const *arguments;
  const char *const *environment;
  const char *directory; /* It may be NULL. */
  bool pipe_input;       /* Its input comes from child_write, and not from /dev/null. */
  enum child_output output;
  size_t capture_limit; /* The child is killed if both outputs together are longer. */
  int64_t timeout_us;   /* The child is killed if it runs for longer. It may be NEVER. */
  /* These descriptors stay the caller's, and 0 stands for none. */
  int outputs; /* With CHILD_INHERIT, it becomes both standard output and standard error. */
  int channel; /* It becomes descriptor 3. */
};

struct child_result {
  int code;   /* Its exit status, if `signal` is 0. */
  int signal; /* The signal that killed it. */
  struct bytes output;
  struct bytes errors;
  int64_t started_us; /* This is steady time. */
};

/* Starts the program. `changed` is called from the loop when it has ended, when the input queued
 * for it has all been written, and when child_read has something new to say. */
struct child *child_start(uv_loop_t *loop, const struct child_options *options,
                          void (*changed)(void *context), void *context, struct error *err);

/* Queues a copy of the bytes as input. False if the child has ended or its input was closed. */
bool child_write(struct child *child, struct bytes bytes);
/* Whether some of the input still waits for room in the pipe. */
bool child_is_writing(const struct child *child);
/* With CHILD_STREAM, reads into the buffer. Returns the count, 0 at the end of the output, or -1
 * if nothing has come yet. */
ssize_t child_read(struct child *child, char *buffer, size_t size);
/* Closes the input once what is queued has been written, and a streamed output at once. */
void child_close_pipes(struct child *child);

bool child_has_ended(const struct child *child);
/* Blocks until the child has ended, or for that long. It does not call `changed`. */
void child_block(const struct child *child, int64_t duration_us);
/* Says whether a child that has ended left programs running in its group. */
bool child_left_others(const struct child *child);
/* Says how a child has ended. What was captured lasts as long as the child does.
 * Fails if it was killed for its timeout or its output. */
bool child_result(const struct child *child, struct child_result *result, struct error *err);
/* Kills the group, whether or not the child has ended. `changed` is not called again. */
void child_free(struct child *child);
