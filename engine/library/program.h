/* program.h: a pool of long-lived programs, each of which serves one request at a time.
 *
 * A program's descriptor 3 is a socket, its channel. It reads a request from there as one line, and
 * replies in lines, whose meaning is the caller's business. Its standard output and standard error
 * are one pipe. What arrives there during a request goes to the caller, and the rest to the log.
 *
 * A program is used again only if its caller has accepted an answer and it has sent nothing more,
 * so one request's line can hardly be taken for another's. Each is a child, with the promises of
 * io/child.h. */
#pragma once

#include "base/log.h"
#include "io/child.h"
#include "io/timer.h"

struct program_pool;
struct program;

struct program_pool *program_pool_new(uv_loop_t *loop, struct timers *timers,
                                      const struct log *log);
/* Retires the programs, and blocks for a moment until they have exited. None may be busy. */
void program_pool_free(struct program_pool *pool);

struct program_options {
  struct child_options child; /* Only the arguments, the environment and the directory count. */
  const char *kind;           /* Programs of one kind can take each other's requests. */
  int64_t most_requests;      /* It retires after so many. With 0 there is no limit. */
  int64_t idle_us;            /* It retires after so long without one. It may be NEVER. */
};

/* The loop calls this when program_receive may have something to say. */
struct program_listener {
  void (*wake)(void *context);
  void *context;
};

/* Both return a program that is the caller's until program_release. The first returns the idle one
 * of that kind that was used last, or NULL. */
struct program *program_take(struct program_pool *pool, const char *kind,
                             struct program_listener listener);
struct program *program_start(struct program_pool *pool, const struct program_options *options,
                              struct program_listener listener, struct error *err);

/* Sends a copy of the request, which ends with its only line break. Call it once. */
void program_send(struct program *program, struct bytes request);

/* Says whether a reply came within a brief wait; see io/brief_wait.h. */
bool program_await_briefly(struct program *program);

/* The bytes last until the next call on the program. Their data is NULL if there are none. */
struct program_data {
  struct bytes output; /* It was written before `line` was. */
  struct bytes line;   /* It comes from the channel, without its line break. */
};

/* Whether to call program_receive without waiting for the listener. */
bool program_can_receive(const struct program *program);
/* Reads a bounded amount, which may be nothing. Fails if the program will never answer, and can
 * give output even then. The kind is ERROR_CONFLICT if a program that had served other requests
 * went away without reading this one, which another can therefore take. */
bool program_receive(struct program *program, struct program_data *received, struct error *err);
/* Notes that the last line was the answer. */
void program_accept(struct program *program);
const struct child *program_child(const struct program *program);

/* Returns the program to its pool if its answer was accepted, and kills it otherwise. */
void program_release(struct program *program);
