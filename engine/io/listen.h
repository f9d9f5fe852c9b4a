/* listen.h: the listening socket that the supervisor opens and its worker processes share. */
#pragma once

#include "base/error.h"

/* Listens on "HOST:PORT". HOST is a name, an IPv4 address or an IPv6 address in brackets; left
 * out, it is 127.0.0.1. With port 0 the system picks one.
 * Returns a socket that does not block and closes on exec, and sets *bound to its numeric address
 * in the same form, which the caller frees with g_free. On failure, returns -1 and fills err. */
int listen_open(const char *address, char **bound, struct error *err);
