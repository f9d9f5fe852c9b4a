/* rabbit.h: one connection to one durable queue of a RabbitMQ broker. Every call blocks.
 *
 * It connects when it is first needed, and again after any failure. The broker hands back the
 * messages that a lost connection had not acknowledged. broker.h runs this on a thread. */
#pragma once

#include <stdint.h>

#include "base/bytes.h"
#include "base/error.h"

struct rabbit_options {
  const char *url; /* amqp:// or amqps:// */
  const char *queue;
  const char *ca_file; /* NULL for the system's */
  int64_t timeout_us;  /* for each answer */
};

struct rabbit_message {
  int64_t id;      /* its message-id, if that is a number */
  int64_t created; /* Unix seconds, or 0 */
  int64_t session; /* the connection that holds it; no other process has the same */
  int64_t tag;     /* names it on that connection */
  GBytes *body;
};

/* What a request does with its `messages` and its `count`. It is done once the broker says so. */
enum rabbit_verb {
  RABBIT_PUBLISH, /* the messages, as persistent JSON */
  RABBIT_TAKE,    /* adds up to `count` messages */
  RABBIT_ACK,     /* removes the messages, and counts those that were still held */
  RABBIT_REQUEUE, /* hands them back, and counts the same */
  RABBIT_COUNT,   /* those that nobody holds */
  RABBIT_PURGE,   /* removes and counts those */
};

struct rabbit_request {
  enum rabbit_verb verb;
  GArray *messages; /* of rabbit_message */
  int64_t count;
};

/* An array that owns its messages' bodies. */
GArray *rabbit_messages_new(void);

struct rabbit;

/* Copies the options. Fails on a bad URL, or without rabbitmq-c. */
struct rabbit *rabbit_new(const struct rabbit_options *options, struct error *err);
void rabbit_free(struct rabbit *rabbit);

bool rabbit_perform(struct rabbit *rabbit, struct rabbit_request *request, struct error *err);
/* Sends a heartbeat if one is due, and drops a connection that the broker has ended. */
void rabbit_tend(struct rabbit *rabbit);
/* Makes the call in progress fail soon, and all later ones. Any thread may call it. */
void rabbit_interrupt(struct rabbit *rabbit);
