/* child.h: a program run for a job, and the pipes to it.
 *
 * A child leads a process group of its own. The whole group is killed when the child is freed,
 * and also when this process ends, even by SIGKILL. A program that leaves the group escapes.
 *
 * It inherits the environment, and those standard outputs that are not piped. It inherits no other
 * descriptor, no ignored signal and no signal mask. */
#pragma once

#include <stdint.h>
#include <uv.h>

#include "base/bytes.h"
#include "base/error.h"

struct child;

enum child_output {
  CHILD_INHERIT, /* it writes where this process does */
  CHILD_CAPTURE, /* standard output and standard error are collected until it exits */
  CHILD_STREAM,  /* standard output is read on demand, with child_read */
};

struct child_options {
  const char *const *arguments; /* ending with NULL; the first is looked up on the engine's PATH */
  const char *const *environment; /* changes, or NULL: "NAME=value" sets and "NAME" unsets */
  const char *directory;          /* or NULL */
  bool pipe_input;                /* for child_write; otherwise it reads /dev/null */
  enum child_output output;
  size_t capture_limit; /* on both outputs together; past it the child is killed */
  int64_t timeout_us;   /* or NEVER; past it the child is killed */
};

struct child_result {
  int code;   /* its exit status, if signal is 0 */
  int signal; /* what killed it */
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
/* Once it has ended: whether programs that it started still run in its group. */
bool child_left_others(const struct child *child);
/* Once it has ended: how, and what was captured, which lasts as long as the child.
 * Fails if it was killed for its timeout or its output. */
bool child_result(const struct child *child, struct child_result *result, struct error *err);
/* At any time. Kills the group; `changed` is not called again. */
void child_free(struct child *child);
