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
/* Unfinished calls fail, and their `done` is not called. The loop must run once more afterwards. */
void broker_close(struct broker *broker);

/* Takes ownership of the request's messages. `done` is called on the loop. */
struct broker_call *broker_send(struct broker *broker, struct rabbit_request request,
                                void (*done)(void *context), void *context);
/* Returns the request with its results, or NULL and fills err. Call it only after `done`. */
const struct rabbit_request *broker_call_result(struct broker_call *call, struct error *err);
/* If its result was not read, this cancels the call and hands back the messages that it took. */
void broker_call_free(struct broker_call *call);
