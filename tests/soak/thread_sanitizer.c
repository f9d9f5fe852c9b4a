/* thread_sanitizer.c: what the build with ThreadSanitizer needs beside the engine.
 *
 * GLib builds its mutexes on futexes and its reference counts on atomics, where
 * ThreadSanitizer cannot see them. The linker sends the program's calls here, to tell it. */
#include <glib.h>
#include <pthread.h>
#include <sanitizer/tsan_interface.h>

void __real_g_mutex_lock(GMutex *mutex);
gboolean __real_g_mutex_trylock(GMutex *mutex);
void __real_g_mutex_unlock(GMutex *mutex);
void __real_g_cond_wait(GCond *cond, GMutex *mutex);
gboolean __real_g_cond_wait_until(GCond *cond, GMutex *mutex, gint64 end_us);
void __real_g_atomic_rc_box_release_full(void *box, GDestroyNotify clear);

void __wrap_g_mutex_lock(GMutex *mutex) {
  __real_g_mutex_lock(mutex);
  __tsan_acquire(mutex);
}

gboolean __wrap_g_mutex_trylock(GMutex *mutex) {
  gboolean is_locked = __real_g_mutex_trylock(mutex);
  if (is_locked) __tsan_acquire(mutex);
  return is_locked;
}

void __wrap_g_mutex_unlock(GMutex *mutex) {
  __tsan_release(mutex);
  __real_g_mutex_unlock(mutex);
}

void __wrap_g_cond_wait(GCond *cond, GMutex *mutex) {
  __tsan_release(mutex);
  __real_g_cond_wait(cond, mutex);
  __tsan_acquire(mutex);
}

gboolean __wrap_g_cond_wait_until(GCond *cond, GMutex *mutex, gint64 end_us) {
  __tsan_release(mutex);
  gboolean is_signalled = __real_g_cond_wait_until(cond, mutex, end_us);
  __tsan_acquire(mutex);
  return is_signalled;
}

/* GLib hands its callback only the box. */
static _Thread_local GDestroyNotify clear_box;

static void acquire_and_clear(void *box) {
  __tsan_acquire(box);
  clear_box(box);
}

void __wrap_g_atomic_rc_box_release_full(void *box, GDestroyNotify clear) {
  clear_box = clear;
  __tsan_release(box);
  __real_g_atomic_rc_box_release_full(box, acquire_and_clear);
}

/* After a fork, the C library gives a new thread the stack of one that only the parent has, and
 * with it that thread's id. ThreadSanitizer ends the process for that. A larger stack is new. */
static void enlarge_stacks(void) {
  pthread_attr_t attributes;
  size_t size;
  pthread_getattr_default_np(&attributes);
  pthread_attr_getstacksize(&attributes, &size);
  pthread_attr_setstacksize(&attributes, size + (1 << 20));
  pthread_setattr_default_np(&attributes);
  pthread_attr_destroy(&attributes);
}

__attribute__((constructor)) static void watch_for_forks(void) {
  pthread_atfork(NULL, NULL, enlarge_stacks);
}
