/* json_items.h: the items of a JSON or JSON Lines file, read one at a time in flat memory. */
#pragma once

#include <lua.h>

enum json_layout {
  /* One value on each line. */
  JSON_LINES,
  /* One value in all. An array gives its elements, and anything else is one item. */
  JSON_DOCUMENT,
  /* Told from the first value: a document if it is an array, unless that takes one line and more
   * lines follow; otherwise one value after another, each on its line or indented over several. */
  JSON_UNKNOWN,
};

/* Both push the four values of a generic `for` that gives each item's line and value. Every error,
 * here or in the loop, is raised with the name and the place. */
int json_items_of_file(lua_State *L, const char *path, enum json_layout layout); /* "-" is stdin */
/* Reads JSON Lines from the string at an absolute stack index. */
int json_items_of_string(lua_State *L, int index, const char *name);
