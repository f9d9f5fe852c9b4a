/* glib_locks.c: GLib builds its mutexes on futexes, where ThreadSanitizer cannot see them. The
 * linker sends the program's calls here, to tell it. */
#include <glib.h>
#include <sanitizer/tsan_interface.h>

void __real_g_mutex_lock(GMutex *mutex);
void __real_g_mutex_unlock(GMutex *mutex);
void __real_g_cond_wait(GCond *cond, GMutex *mutex);
gboolean __real_g_cond_wait_until(GCond *cond, GMutex *mutex, gint64 end_us);

void __wrap_g_mutex_lock(GMutex *mutex) {
  __real_g_mutex_lock(mutex);
  __tsan_acquire(mutex);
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
