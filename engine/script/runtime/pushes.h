/* pushes.h: payloads on their way into the store. They are all encoded first, so that one that is
 * refused stores none, and so that no other writer waits meanwhile. */
#pragma once

#include "core/push.h"
#include "script/runtime/host.h"

/* Empties the host's buffer, which is to hold them. */
void pushes_begin(lua_State *L);
/* Encodes the value at `index`. With `canonical`, it is unique by its payload. */
void pushes_add(lua_State *L, int index, bool canonical);
/* Encodes each element of the list at `index`. The value at `options` is nil, the options of them
 * all, or with `has_each` a list of each one's options. */
void pushes_add_all(lua_State *L, int index, int options, bool has_each);
/* Whether the push options at that index say that the payload is its own unique key. */
bool pushes_want_canonical(lua_State *L, int options);

size_t pushes_count(const struct host *host);
struct bytes pushes_payload(const struct host *host, size_t position);
/* The payload in the form that equal values share, or none if it was not asked for. */
struct bytes pushes_canonical(const struct host *host, size_t position);

/* Sets the fields that the options at `index` decide. Its key stays a string of Lua's. */
void pushes_read_options(lua_State *L, int index, struct item *item, char unique[UNIQUE_SIZE]);
/* An item's `pushed_order`, from the order that its queue's worker declares, or from nil. */
unsigned char pushes_read_order(lua_State *L, int index);
