/* timeout.h: how long to wait for a peer.
 *
 * A job that computes for a minute holds up the loop, and must not make its neighbours' requests
 * time out with their answers waiting unread. So time is counted in short intervals, and each
 * counts the same however late the loop gets to it. */
#pragma once

#include <stdint.h>
#include <uv.h>

#include "base/error.h"

struct timeout;

struct timeout *timeout_new(uv_loop_t *loop, void (*expired)(void *context), void *context);
/* Starts the timeout afresh, and it calls `expired` once. A duration of NEVER stops it. */
void timeout_start(struct timeout *timeout, int64_t duration_us);
/* Fills err with "timed out after" the last duration, and returns false. */
bool timeout_explain(const struct timeout *timeout, struct error *err);
void timeout_free(struct timeout *timeout);
