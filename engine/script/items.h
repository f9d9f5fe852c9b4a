/* items.h: stored items as Lua tables. For use in verbs. */
#pragma once

#include "core/item.h"
#include "script/stack.h"

/* Pushes one item of the span, with its payload as `data` and its latest `most_errors` errors. */
void items_push(lua_State *L, struct store *store, const struct span *span, int64_t id,
                int64_t most_errors);
/* Sets a field of the table on top to a decoded payload. */
void items_set_payload(lua_State *L, const char *name, struct bytes payload);

/* A list of spans that Lua frees, left on the stack. */
GArray *items_push_spans(lua_State *L);
