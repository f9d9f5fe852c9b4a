/* listen.h: the listening socket that the supervisor opens and its server processes share. */
#pragma once

#include "base/error.h"

/* Listens on "HOST:PORT". HOST is a name, an IPv4 address or an IPv6 address in brackets; left
 * out, it is 127.0.0.1. With port 0 the system picks one.
 * Returns a socket that does not block and closes on exec, and sets *bound to its numeric address
 * in the same form, which the caller frees with g_free. On failure, returns -1 and fills err. */
int listen_open(const char *address, char **bound, struct error *err);

/* Makes a socket that another program has opened like one from listen_open, and returns it. On
 * failure, it closes the socket and returns -1. */
int listen_adopt(int fd, char **bound, struct error *err);
/* Whether the socket is bound where listen_open would bind one for that address. */
bool listen_is_at(int fd, const char *address);

/* Adopts the socket that a service manager has passed, as sd_listen_fds(3) describes, and removes
 * the variables that tell of it. Sets *fd to -1 if none was passed, which is no failure. */
bool listen_inherit(int *fd, char **bound, struct error *err);
