#include "script/runtime/memory.h"

#include <stdlib.h>
#include <unistd.h>

struct guard {
  int64_t limit;
  int64_t collect_at; /* or 0 just after a refusal, until Lua has collected and asked again */
  struct process_status *process_status;
};

/* Lua lets its heap double between collections, so garbage alone could reach the limit. Refusing a
 * new object makes it collect everything and ask again; nothing else may be refused, since not
 * every caller tries twice. */
static bool may_grow(struct guard *guard, bool is_object, int64_t wanted) {
  if (guard->collect_at == 0) {
    guard->collect_at = MAX(guard->limit / 2, guard->process_status->heap_bytes + guard->limit / 8);
  } else if (is_object) {
    guard->collect_at = 0;
    return false;
  }
  if (wanted <= guard->limit) return true;
  guard->process_status->is_out_of_memory = true;
  _exit(1);
}

static void *allocate(void *context, void *block, size_t old_size, size_t size) {
  struct guard *guard = context;
  int64_t change = (int64_t)size - (block != NULL ? (int64_t)old_size : 0);
  int64_t wanted = guard->process_status->heap_bytes + change;
  if (change > 0 && wanted > MIN(guard->collect_at, guard->limit) &&
      !may_grow(guard, block == NULL && old_size >= LUA_TSTRING && old_size < LUA_NUMTYPES,
                wanted)) {
    return NULL;
  }
  guard->process_status->heap_bytes = wanted;
  if (size > 0) return block == NULL ? malloc(size) : realloc(block, size);
  free(block);
  return NULL;
}

/* The guard is needed until the state's last block is freed, so it lasts as long as the process. */
void memory_guard(lua_State *L, int64_t limit, struct process_status *process_status) {
  static struct guard guard;
  process_status->heap_bytes = (int64_t)lua_gc(L, LUA_GCCOUNT) << 10;
  guard = (struct guard){limit, limit / 2, process_status};
  lua_setallocf(L, allocate, &guard);
}
