/* connection_share.h: one process's part of the connections that its engine may have to a server.
 *
 * Every process has its own three: the heartbeat, the listener and one for the engine's
 * transaction. All others are spares, which mostly carry jobs' own transactions. The supervisor
 * shares those out, through this record in memory that both see.
 *
 * A process raises `held` before it reads `allowed`, and the supervisor lowers `allowed` before it
 * reads `held`. So they need no lock, and a process that is killed leaves nothing to undo. */
#pragma once

#include <stdatomic.h>

#define OWN_CONNECTIONS 3

struct connection_share {
  atomic_int allowed; /* The supervisor sets how many spares the process may have. */
  atomic_int held;    /* It has so many, which may be more than that until they fall idle. */
  atomic_int wanted;  /* It has lately had a use for so many at once. */
};
