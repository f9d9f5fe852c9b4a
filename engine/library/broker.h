/* broker.h: requests to a RabbitMQ queue from the loop. rabbitmq-c can only block, so each
 * connection has a thread, which performs its requests in order. */
#pragma once

#include <uv.h>

#include "library/rabbit.h"

struct broker;
struct broker_call;

/* Fails as rabbit_new does, and does not connect yet. */
struct broker *broker_open(uv_loop_t *loop, const struct rabbit_options *options,
                           struct error *err);
/* Calls that are still going fail, without `done`. The loop must run once more afterwards. */
void broker_close(struct broker *broker);

/* Takes the request's messages. `done` is called on the loop. */
struct broker_call *broker_send(struct broker *broker, struct rabbit_request request,
                                void (*done)(void *context), void *context);
/* After `done`: the request with its results, or NULL and why. */
const struct rabbit_request *broker_call_result(struct broker_call *call, struct error *err);
/* Cancels the call, unless its result was read: what it has taken is then handed back. */
void broker_call_free(struct broker_call *call);
