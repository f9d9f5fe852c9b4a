/* acceptor.h: takes connections from a listening socket that other processes take from too. */
#pragma once

#include <sys/socket.h>
#include <uv.h>

#include "base/error.h"

struct acceptor;

/* This is asked before each connection. If it says no, it is asked again a moment later. */
typedef bool acceptor_allows(void *context);
/* This takes over each new socket, which does not block and is closed on exec. */
typedef void acceptor_take(void *context, int fd, const struct sockaddr *peer, socklen_t size);

/* Starts accepting, on a duplicate of the listener. */
struct acceptor *acceptor_new(uv_loop_t *loop, int listener, acceptor_allows *allows,
                              acceptor_take *take, void *context, struct error *err);
void acceptor_free(struct acceptor *acceptor);
