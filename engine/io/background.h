/* background.h: makes a blocking call on a thread of its own, and tells the loop when it is over.
 *
 * libuv's pool has only four threads, and a loop cannot close while one of them works for it. A
 * call to a host that does not answer must hold up neither other calls nor a shutdown. */
#pragma once

#include <stdint.h>
#include <uv.h>

#include "base/error.h"

struct background;

struct background_call {
  void (*run)(void *data);
  void (*free)(void *data); /* Either thread may call it, once both have let go of the data. */
  void *data;
  void (*done)(void *context); /* The loop calls it, and it must free the background. */
  void *context;
};

/* Takes the data, even if it fails. */
struct background *background_start(uv_loop_t *loop, struct background_call call,
                                    struct error *err);
/* Blocks until `run` has returned, or until that steady time. */
void background_await(const struct background *background, int64_t until_us);
/* `done` will not be called. A thread that still runs is left to finish. */
void background_free(struct background *background);
