/* headers.h: HTTP headers as a Lua table, for the requests that routes get and for the responses
 * that jobs.http returns. */
#pragma once

#include <lua.h>

#include "io/header.h"

/* Adds the header to the table on top of the stack, under its name in lower case. The values of a
 * repeated header are joined. */
void headers_add_to_table(lua_State *L, const struct header *header);
