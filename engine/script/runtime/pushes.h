/* pushes.h: payloads on their way into the store. They are all encoded first, so that one that is
 * refused stores none, and so that no other writer waits meanwhile. */
#pragma once

#include "core/queue.h"
#include "script/runtime/host.h"

/* Empties the host's buffer, which is to hold them. */
void pushes_begin(lua_State *L);
/* Encodes the value at `index`, or each element of the list there. With `canonical`, each is unique
 * by its payload. */
void pushes_add(lua_State *L, int index, bool canonical);
void pushes_add_all(lua_State *L, int index, bool canonical);
size_t pushes_count(const struct host *host);
/* Pushes the one at that position, as queue_push does. */
int64_t pushes_store(const struct host *host, struct store *store, struct span *model,
                     size_t position);
