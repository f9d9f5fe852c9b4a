#include "supervisor/reload_watcher.h"

#include "base/clock.h"

/* Changes that never pause put a reload off for no longer than this. */
#define PATIENCE_US (5 * SECOND)

struct reload_watcher {
  const char *dir;
  struct watch *watch;   /* or NULL */
  struct snapshot *last; /* good or not; NULL if the scripts could not be read */
  bool is_asked;
  int64_t look_us;
  int64_t latest_us;
};

struct reload_watcher *reload_watcher_new(const char *dir, bool watches, struct error *err) {
  struct watch *watch = watches ? watch_new(err) : NULL;
  if (watches && watch == NULL) return NULL;
  struct reload_watcher *watcher = g_new(struct reload_watcher, 1);
  *watcher = (struct reload_watcher){dir, watch, .look_us = NEVER, .latest_us = NEVER};
  return watcher;
}

void reload_watcher_free(struct reload_watcher *watcher) {
  if (watcher == NULL) return;
  snapshot_unref(watcher->last);
  watch_free(watcher->watch);
  g_free(watcher);
}

void reload_watcher_ask(struct reload_watcher *watcher) {
  watcher->is_asked = true;
  if (watcher->look_us == NEVER) watcher->look_us = 0;
}

int reload_watcher_fd(const struct reload_watcher *watcher) {
  return watcher->watch != NULL ? watch_fd(watcher->watch) : -1;
}

int64_t reload_watcher_next_us(const struct reload_watcher *watcher) {
  return MIN(watcher->look_us, watcher->latest_us);
}

static bool note_changes(struct reload_watcher *watcher) {
  int64_t quiet_us = watcher->watch != NULL ? watch_read(watcher->watch, SCRIPT_ENDING) : -1;
  if (quiet_us < 0) return false;
  int64_t now_us = clock_steady_us();
  watcher->look_us = now_us + quiet_us;
  watcher->latest_us = MIN(watcher->latest_us, now_us + PATIENCE_US);
  return true;
}

static bool is_time_to_look(const struct reload_watcher *watcher) {
  if (watcher->look_us < NEVER) return clock_steady_us() >= reload_watcher_next_us(watcher);
  return watcher->watch != NULL && (watcher->last == NULL || snapshot_has_moved(watcher->last));
}

bool reload_watcher_check(struct reload_watcher *watcher, struct snapshot **snapshot,
                          struct error *err) {
  note_changes(watcher);
  if (!is_time_to_look(watcher)) return false;
  struct snapshot *taken = snapshot_take(watcher->dir, watcher->watch, err);
  /* A save that began meanwhile may have left it half a file, and half a file may well load. */
  if (clock_steady_us() < watcher->latest_us && note_changes(watcher)) {
    snapshot_unref(taken);
    return false;
  }
  bool is_due = watcher->is_asked || !snapshot_equal(taken, watcher->last);
  snapshot_unref(watcher->last);
  *snapshot = watcher->last = taken;
  watcher->is_asked = false;
  watcher->look_us = watcher->latest_us = NEVER;
  return is_due;
}
