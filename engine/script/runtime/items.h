/* items.h: stored items as Lua tables. For use in store_calls. */
#pragma once

#include "core/item.h"
#include "script/runtime/stack.h"

/* Pushes one item of the span, without its payload and errors. */
void items_push_summary(lua_State *L, struct store *store, const struct span *span, int64_t id);
/* Pushes one item of the span, with its payload as `data` and its latest `most_errors` errors. */
void items_push(lua_State *L, struct store *store, const struct span *span, int64_t id,
                int64_t most_errors);

struct listing {
  int64_t after; /* moves on to the last id listed */
  int64_t count; /* the most for one call */
  int64_t room;  /* for payloads, in bytes; it shrinks */
  GArray *ids;   /* left with those of the last call */
};

/* Appends items of the spans, which are in the order of their ids, to the list on top. Each has its
 * latest error, and its progress if it is claimed. */
void items_append(lua_State *L, struct store *store, const GArray *spans, struct listing *listing);

/* Sets a field of the table on top to a decoded payload. */
void items_set_payload(lua_State *L, const char *name, struct bytes payload);

/* Lists that Lua frees, left on the stack. */
GArray *items_push_spans(lua_State *L);
GArray *items_push_ids(lua_State *L);
