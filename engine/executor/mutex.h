/* mutex.h: keeps an executor's two threads apart, and counts the time that jobs lose to others.
 *
 * One recursive mutex guards every part of an executor. The Lua thread holds it except while user
 * code runs, and the watchdog takes it only then. */
#pragma once

#include <glib.h>

#include "base/clock.h"
#include "executor/status.h"

struct mutex {
  GRecMutex inner;
  struct process_status *status;
  bool is_held_by_watchdog;
  int64_t frozen_us; /* All the time for which jobs could not go on. No timeout counts it. */
  /* A tick is longer by the time that it has waited for other writers. Otherwise a process would
   * hand back its claim just as it got the write lock, and two that take turns would get little
   * done. */
  _Atomic int64_t frozen_in_tick_us;
  int64_t briefly_frozen_us; /* These waits were too short to count toward the others. */
};

/* The Lua thread calls these two around whatever may block on another writer. */
static inline int64_t mutex_freeze(struct mutex *mutex) {
  mutex->status->is_frozen = true;
  return clock_steady_us();
}

static inline void mutex_thaw(struct mutex *mutex, int64_t since_us) {
  struct process_status *status = mutex->status;
  int64_t frozen_us = clock_steady_us() - since_us;
  if (frozen_us > MILLISECOND) {
    mutex->frozen_us += frozen_us;
    mutex->frozen_in_tick_us += frozen_us;
    if (status->busy_since_us != 0) status->busy_since_us += frozen_us;
    if (status->culprit.deadline_kind != DEADLINE_STOP) status->deadline_us += frozen_us;
  } else {
    mutex->briefly_frozen_us += frozen_us;
  }
  status->is_frozen = false;
}

static inline void mutex_lock(struct mutex *mutex) {
  if (g_rec_mutex_trylock(&mutex->inner)) return;
  int64_t since_us = mutex_freeze(mutex);
  g_rec_mutex_lock(&mutex->inner);
  mutex_thaw(mutex, since_us);
}

static inline void mutex_unlock(struct mutex *mutex) {
  g_rec_mutex_unlock(&mutex->inner);
}
