/* walk.h: the traversal of a Lua value, which the CBOR and JSON encoders share. It orders a table's
 * contents, enforces the limits, and raises errors that name the path to the fault.
 *
 * A walk allocates nothing from Lua until it fails, so no finalizer can change the tables or the
 * output under it. Whatever fails here restores the output, frees the walk and raises. */
#pragma once

#include <glib.h>
#include <lua.h>

#include "base/bytes.h"
#include "script/codecs/value.h"

/* A table that the walk is inside, and the walk's place in it. */
struct walk_level {
  /* These are stack indexes. `null_fields` is 0 until the walk has reached the null fields. */
  int table, key, null_fields;
  lua_Integer element; /* In an array this counts from 1. In a map it is 0, and `key` applies. */
  guint first_field;   /* The table's entries in `fields` start here. */
};

struct walk {
  lua_State *L;
  GString *out;
  size_t start; /* The value begins at this offset of `out`. */
  const char *format;
  /* The caller may change these two after walk_begin. Paths in errors start with `root`. */
  const char *root;
  size_t max_bytes;
  size_t tables_entered;
  GArray *fields; /* These belong to the maps that are being sorted, with the innermost last. */
  int depth;
  struct walk_level levels[VALUE_MAX_DEPTH];
};

/* `format` ends the sentence "cannot encode this as ...". */
void walk_begin(struct walk *walk, lua_State *L, GString *out, const char *format);
void walk_end(struct walk *walk);

/* Each of these raises an error that names the current place. */
_Noreturn void walk_refuse_size(struct walk *walk);
_Noreturn void walk_refuse_value(struct walk *walk, int index);
_Noreturn void walk_refuse_key(struct walk *walk, int index);

/* Enters the table on top of the stack. Returns its length if it is an array, or else -1. */
lua_Integer walk_enter(struct walk *walk);
void walk_leave(struct walk *walk);

/* Pushes an element of the array that was entered, and returns its type. The caller pops it. */
int walk_element(struct walk *walk, lua_Integer element);
/* Moves to the next field of the map that was entered, and leaves its key and value on top of the
 * stack; a null field's value is nil. The caller pops the value only. */
bool walk_next_field(struct walk *walk);

/* Sorting moves fields that are already written, because looking them up by key could allocate.
 * Note each one as its last byte is written; sort before leaving the map. Fields are ordered by
 * the bytes from `start` to `key_end`. */
void walk_note_field(struct walk *walk, size_t start, size_t key_end);
void walk_sort_fields(struct walk *walk);
