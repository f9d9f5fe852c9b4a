/* refusal.h: refuses an HTTP request in such a way that the client learns why. */
#pragma once

#include <glib.h>
#include <uv.h>

/* Returns the body of every error reply, which is {"error": message}. The caller frees it. */
GString *refusal_json(const char *message);

/* Writes an error reply straight to a socket on which no other is under way, for the moments when
 * libmicrohttpd 0.9.75 takes none: before a request is whole, or in the middle of its body. */
void refusal_send(int fd, int status, const char *message);

/* Closing a socket that has unread bytes resets it, and a client that is still sending would see
 * the reset in place of the reply. This takes the socket, discards what arrives for a short while,
 * and closes it. It is listed in `lingering` meanwhile. If that list is full, the socket is closed
 * at once. */
void refusal_linger(GQueue *lingering, uv_loop_t *loop, int fd);
void refusal_close_all(GQueue *lingering);
