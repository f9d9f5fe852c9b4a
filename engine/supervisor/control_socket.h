/* control_socket.h: how other programs on this host reach a running supervisor.
 *
 * Each service listens on an abstract Unix socket that is named after its engine's id, which is in
 * the store. A caller sends nothing, and gets one MESSAGE_HEALTH. If the caller is root or the
 * engine's own user, the engine's HTTP socket comes along. A new engine then accepts from the very
 * socket that the old one does, so no connection is lost when the old one closes its copy. With
 * SO_REUSEPORT, each would have a queue of its own, and closing one resets the clients in it. */
#pragma once

#include "supervisor/channel.h"

/* Returns a socket that is readable while a caller waits, or -1. */
int control_socket_open(int64_t engine, struct error *err);
/* Answers the callers that wait, without blocking. `trouble` may be NULL, and `listener` -1. */
void control_socket_answer(int fd, const char *trouble, int listener);

/* Returns false unless that engine answers within two seconds. Sets *listener, unless NULL, to the
 * engine's HTTP socket, which the caller closes, or to -1. */
bool control_socket_ask(int64_t engine, struct message *answer, int *listener);
