#include "script/runtime/memory.h"

#include <malloc.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "io/timer.h"
#include "script/runtime/host.h"

#define CHECK_EVERY_US SECOND
/* A process whose jobs ran for less than this between two checks counts as idle. */
#define IDLE_BUSY_US (CHECK_EVERY_US / 10)
/* A smaller process has too little to give back. */
#define SMALL_PROCESS_BYTES (32 << 20)
/* A whole collection pauses the process for a time that grows with the data still in use. So each
 * of these many bytes puts off the next one by a second. */
#define BYTES_PER_SECOND (8 << 20)

/* These are NULL unless mimalloc is the program's allocator. */
void mi_collect(bool force) __attribute__((weak));
long mi_option_get(int option) __attribute__((weak));
void mi_option_set(int option, long value) __attribute__((weak));
/* mimalloc 2.0 calls this option decommit_delay, and later versions call it purge_delay. */
#define MI_PURGE_DELAY 15

struct guard {
  int64_t limit;
  int64_t collect_at; /* It is 0 after a refusal, until Lua has collected and asked again. */
  struct process_status *process_status;

  struct host *host;
  struct timer timer;
  int64_t busy_us;          /* Jobs had run for so long at the last check. */
  int64_t released_busy_us; /* They had run for so long at the last release. */
  int64_t next_release_us;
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

/* Lua collects garbage only while it allocates, and the allocator returns pages to the system only
 * while it is called. An idle process would therefore stay as large as its largest job made it. */
static void release_if_idle(void *context) {
  struct guard *guard = context;
  struct host *host = guard->host;
  int64_t now_us = clock_steady_us();
  timer_set(executor_timers(host->executor), &guard->timer, now_us + CHECK_EVERY_US);
  int64_t busy_us = executor_busy_us(host->executor);
  bool is_idle = host_job(host) == NULL && busy_us - guard->busy_us < IDLE_BUSY_US;
  guard->busy_us = busy_us;
  if (!is_idle || busy_us == guard->released_busy_us || now_us < guard->next_release_us) return;
  guard->released_busy_us = busy_us;
  size_t resident_bytes;
  if (uv_resident_set_memory(&resident_bytes) != 0 || resident_bytes < SMALL_PROCESS_BYTES) return;

  /* mimalloc 2.0 keeps freed pages until a later call finds their delay over, and mi_collect does
   * not end that delay. So there is none during the collection. */
  bool has_mimalloc = mi_collect != NULL;
  long delay = has_mimalloc ? mi_option_get(MI_PURGE_DELAY) : 0;
  if (has_mimalloc) mi_option_set(MI_PURGE_DELAY, 0);
  /* What has a finalizer is freed only by the collection after the one that finalizes it, and each
   * collection only halves the table of strings. */
  host->is_called_back = true;
  lua_gc(host->L, LUA_GCCOLLECT);
  for (int64_t before = INT64_MAX; guard->process_status->heap_bytes < before - before / 8;) {
    before = guard->process_status->heap_bytes;
    lua_gc(host->L, LUA_GCCOLLECT);
  }
  host->is_called_back = false;
  host_buffer(host); /* This frees the shared buffer if it has grown large. */
  if (has_mimalloc) {
    mi_collect(true);
    mi_option_set(MI_PURGE_DELAY, delay);
  } else {
    malloc_trim(0);
  }
  guard->next_release_us = now_us + guard->process_status->heap_bytes / BYTES_PER_SECOND * SECOND;
}

static void stop_timer(void *timer) {
  timer_stop(timer);
}

/* The guard is needed until the state's last block is freed, so it lasts as long as the process. */
void memory_guard(lua_State *L, int64_t limit, struct process_status *process_status) {
  static struct guard guard;
  process_status->heap_bytes = (int64_t)lua_gc(L, LUA_GCCOUNT) << 10;
  guard = (struct guard){limit, limit / 2, process_status, host_of(L), {release_if_idle, &guard}};
  lua_setallocf(L, allocate, &guard);
  host_on_close(guard.host, stop_timer, &guard.timer);
  timer_set(executor_timers(guard.host->executor), &guard.timer,
            clock_steady_us() + CHECK_EVERY_US);
}
