#include "script/codecs/walk.h"

#include <assert.h>

#include "base/text.h"
#include "script/runtime/stack.h"

enum {
  STACK_SLOTS_PER_LEVEL = 8,
  TABLES_BEFORE_MEASURING = 50000,
  MIN_CACHED_BYTES = 256,
  SHOWN_LEVELS = 16,
  SHOWN_KEY_BYTES = 60,
};

struct field {
  size_t start, key_size, size;
};

void walk_begin(struct walk *walk, lua_State *L, GString *out, const char *format) {
  luaL_checkstack(L, STACK_SLOTS_PER_LEVEL, NULL);
  /* The fields are set one by one, since clearing `levels` costs as much as a small payload. */
  walk->L = L;
  walk->out = out;
  walk->start = out->len;
  walk->format = format;
  walk->root = "data";
  walk->max_bytes = VALUE_MAX_BYTES;
  walk->tables_entered = 0;
  walk->fields = NULL;
  walk->depth = 0;
}

void walk_end(struct walk *walk) {
  if (walk->fields != NULL) g_array_unref(walk->fields);
}

static bool is_name(struct bytes key) {
  for (size_t i = 0; i < key.size; i++) {
    if (!g_ascii_isalnum(key.data[i]) && key.data[i] != '_') return false;
  }
  return key.size > 0 && !g_ascii_isdigit(key.data[0]);
}

static void append_level(GString *path, lua_State *L, const struct walk_level *level) {
  if (level->element > 0) {
    g_string_append_printf(path, "[%lld]", level->element);
  } else if (lua_isinteger(L, level->key)) {
    g_string_append_printf(path, "[%lld]", lua_tointeger(L, level->key));
  } else if (lua_type(L, level->key) == LUA_TNUMBER) {
    g_string_append_printf(path, "[%.14g]", lua_tonumber(L, level->key));
  } else if (lua_isboolean(L, level->key)) {
    g_string_append(path, lua_toboolean(L, level->key) ? "[true]" : "[false]");
  } else {
    struct bytes key;
    key.data = lua_tolstring(L, level->key, &key.size);
    if (key.size <= SHOWN_KEY_BYTES && is_name(key)) {
      g_string_append_printf(path, ".%s", key.data);
    } else {
      g_string_append_c(path, '[');
      text_append_json(path, (struct bytes){key.data, MIN(key.size, SHOWN_KEY_BYTES)});
      g_string_append(path, key.size > SHOWN_KEY_BYTES ? "...]" : "]");
    }
  }
}

/* Appends the path through the first `depth` tables. */
static void append_path(GString *path, const struct walk *walk, int depth) {
  g_string_append(path, walk->root);
  for (int i = 0; i < depth; i++) {
    if (i < SHOWN_LEVELS || i == depth - 1) append_level(path, walk->L, &walk->levels[i]);
    if (i == SHOWN_LEVELS && i < depth - 1) g_string_append(path, "...");
  }
}

static GString *message_about(const struct walk *walk, int depth) {
  GString *message = g_string_new(NULL);
  g_string_printf(message, "cannot encode this as %s: ", walk->format);
  append_path(message, walk, depth);
  return message;
}

static _Noreturn void raise_message(struct walk *walk, GString *message) {
  char text[4096];
  g_strlcpy(text, message->str, sizeof text);
  g_string_free(message, true);
  g_string_truncate(walk->out, walk->start);
  walk_end(walk);
  lua_pushstring(walk->L, text);
  stack_raise(walk->L);
}

/* Raises if the walk is in a cycle. Every cycle runs into a limit, so this search is made only
 * then, and other values never pay for it. */
static void refuse_any_cycle(struct walk *walk) {
  for (int inner = 1; inner < walk->depth; inner++) {
    for (int outer = 0; outer < inner; outer++) {
      if (!lua_rawequal(walk->L, walk->levels[inner].table, walk->levels[outer].table)) continue;
      GString *message = message_about(walk, inner);
      g_string_append(message, " is a cycle: it leads back to ");
      append_path(message, walk, outer);
      raise_message(walk, message);
    }
  }
}

void walk_refuse_size(struct walk *walk) {
  refuse_any_cycle(walk);
  GString *message = message_about(walk, 0);
  g_string_append_printf(message, " is larger than the limit of %zu MiB", walk->max_bytes >> 20);
  if (walk->depth > 0) {
    g_string_append(message, ", at ");
    append_path(message, walk, walk->depth);
  }
  raise_message(walk, message);
}

static _Noreturn void refuse_depth(struct walk *walk) {
  refuse_any_cycle(walk);
  GString *message = message_about(walk, walk->depth);
  g_string_append_printf(message, " is nested deeper than the limit of %d levels", VALUE_MAX_DEPTH);
  raise_message(walk, message);
}

void walk_refuse_value(struct walk *walk, int index) {
  GString *message = message_about(walk, walk->depth);
  g_string_append_printf(message, " is a %s", luaL_typename(walk->L, index));
  raise_message(walk, message);
}

void walk_refuse_key(struct walk *walk, int index) {
  GString *message = message_about(walk, walk->depth - 1);
  g_string_append_printf(message, " has a %s as a key", luaL_typename(walk->L, index));
  raise_message(walk, message);
}

/* Returns the fewest bytes that the value on top of the stack can take, counted no further than the
 * limit, or -1 if it is too deep to tell. `sizes` caches the answers for large tables. */
static gssize measure(const struct walk *walk, GHashTable *sizes, int depth) {
  lua_State *L = walk->L;
  if (lua_type(L, -1) == LUA_TSTRING) return 1 + (gssize)lua_rawlen(L, -1);
  if (!lua_istable(L, -1)) return 1;
  gpointer table = (gpointer)lua_topointer(L, -1);
  gssize size = (gssize)GPOINTER_TO_SIZE(g_hash_table_lookup(sizes, table));
  if (size > 0) return size;
  if (depth == VALUE_MAX_DEPTH || !lua_checkstack(L, 2)) return -1;

  size = 1;
  for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) {
    gssize inside = measure(walk, sizes, depth + 1);
    if (inside < 0 || inside > (gssize)walk->max_bytes) return inside;
    size += inside;
    if (size > (gssize)walk->max_bytes) return size;
  }
  if (size >= MIN_CACHED_BYTES) {
    g_hash_table_insert(sizes, table, GSIZE_TO_POINTER(size));
  }
  return size;
}

/* A few tables that refer to each other many times can expand to millions, and writing those up to
 * the limit takes seconds. Measuring is quick, because it visits a shared table only once. */
static void refuse_if_too_large(struct walk *walk) {
  int top = lua_gettop(walk->L);
  GHashTable *sizes = g_hash_table_new(NULL, NULL);
  lua_pushvalue(walk->L, walk->levels[0].table);
  gssize size = measure(walk, sizes, 0);
  lua_settop(walk->L, top);
  g_hash_table_unref(sizes);
  if (size > (gssize)walk->max_bytes) walk_refuse_size(walk);
}

/* Advances the key on top of the stack to the next null field that is still unset, and pushes nil
 * as its value. */
static bool next_null_field(lua_State *L, int table, int null_fields) {
  while (lua_next(L, null_fields)) {
    lua_copy(L, -2, -1);
    if (lua_rawget(L, table) == LUA_TNIL) return true;
    lua_pop(L, 1);
  }
  return false;
}

static bool holds_only_elements(lua_State *L, int table, lua_Integer length) {
  if (length > VALUE_LARGE_BYTES) return false; /* A sparse table can have any length. */
  if (!value_is_list(L, table, length)) return false;
  if (!value_push_null_fields(L, table)) return true;
  lua_pushnil(L);
  return !next_null_field(L, table, table + 1);
}

lua_Integer walk_enter(struct walk *walk) {
  lua_State *L = walk->L;
  if (walk->depth == VALUE_MAX_DEPTH || !lua_checkstack(L, STACK_SLOTS_PER_LEVEL)) {
    refuse_depth(walk);
  }
  if (++walk->tables_entered == TABLES_BEFORE_MEASURING) refuse_if_too_large(walk);

  int table = lua_gettop(L);
  walk->levels[walk->depth++] = (struct walk_level){
      .table = table,
      .key = table + 1,
      .first_field = walk->fields != NULL ? walk->fields->len : 0,
  };
  lua_Integer length = (lua_Integer)lua_rawlen(L, table);
  if (length > 0 || value_is_marked_array(L, table)) {
    bool is_array = holds_only_elements(L, table, length);
    lua_settop(L, table);
    if (is_array) return length;
  }
  lua_pushnil(L);
  return -1;
}

void walk_leave(struct walk *walk) {
  assert(walk->depth > 0);
  lua_settop(walk->L, walk->levels[--walk->depth].table);
}

int walk_element(struct walk *walk, lua_Integer element) {
  struct walk_level *level = &walk->levels[walk->depth - 1];
  level->element = element;
  return lua_rawgeti(walk->L, level->table, element);
}

bool walk_next_field(struct walk *walk) {
  lua_State *L = walk->L;
  struct walk_level *level = &walk->levels[walk->depth - 1];
  if (level->null_fields == 0) {
    if (lua_next(L, level->table)) return true;
    if (!value_push_null_fields(L, level->table)) return false;
    level->null_fields = level->key++;
    lua_pushnil(L);
  }
  return next_null_field(L, level->table, level->null_fields);
}

void walk_note_field(struct walk *walk, size_t start, size_t key_end) {
  assert(start <= key_end && key_end <= walk->out->len);
  if (walk->fields == NULL) {
    walk->fields = g_array_sized_new(false, false, sizeof(struct field), 16);
  }
  struct field field = {start, key_end - start, walk->out->len - start};
  g_array_append_val(walk->fields, field);
}

static int compare_fields(const void *left, const void *right, void *text) {
  const struct field *a = left, *b = right;
  int order =
      memcmp((char *)text + a->start, (char *)text + b->start, MIN(a->key_size, b->key_size));
  return order != 0 ? order : (a->key_size > b->key_size) - (a->key_size < b->key_size);
}

void walk_sort_fields(struct walk *walk) {
  guint first = walk->levels[walk->depth - 1].first_field;
  guint count = walk->fields != NULL ? walk->fields->len - first : 0;
  if (count > 1) {
    struct field *fields = &g_array_index(walk->fields, struct field, first);
    char *text = walk->out->str;
    size_t start = fields[0].start;
    g_autofree char *unsorted = g_memdup2(text + start, walk->out->len - start);
    g_qsort_with_data(fields, (gint)count, sizeof *fields, compare_fields, text);
    char *to = text + start;
    for (guint i = 0; i < count; to += fields[i++].size) {
      memcpy(to, unsorted + (fields[i].start - start), fields[i].size);
    }
  }
  if (count > 0) g_array_set_size(walk->fields, first);
}
