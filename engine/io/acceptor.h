/* acceptor.h: takes connections from a listening socket that other processes take from too. */
#pragma once

#include <sys/socket.h>
#include <uv.h>

#include "base/error.h"

struct acceptor;

/* Asked before each connection. After a no, it is asked again a moment later. */
typedef bool acceptor_allows(void *context);
/* Gets each connection to own; it does not block, and closes on exec. */
typedef void acceptor_take(void *context, int fd, const struct sockaddr *peer, socklen_t size);

/* Starts accepting, on a duplicate of the listener. */
struct acceptor *acceptor_new(uv_loop_t *loop, int listener, acceptor_allows *allows,
                              acceptor_take *take, void *context, struct error *err);
void acceptor_free(struct acceptor *acceptor);
