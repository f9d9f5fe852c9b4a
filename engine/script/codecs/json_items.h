/* json_items.h: the items of a JSON or JSON Lines file, read one at a time in flat memory. */
#pragma once

#include <lua.h>

enum json_layout {
  /* Each line has one value. */
  JSON_LINES,
  /* The file has one value. An array gives its elements, and anything else is one item. */
  JSON_DOCUMENT,
  /* The first value decides. An array is a document, unless it takes one line and more lines
   * follow. Otherwise the values follow each other, each on its line or indented over several. */
  JSON_UNKNOWN,
};

/* Both functions push the four values of a generic `for` that gives each item's line and value.
 * Every error, here or in the loop, is raised with the name and the place. The path is one that
 * input_open takes. */
int json_items_of_file(lua_State *L, const char *path, enum json_layout layout);
/* Reads JSON Lines from the string at an absolute stack index. */
int json_items_of_string(lua_State *L, int index, const char *name);
