#include "supervisor/reload_watcher.h"

#include "base/clock.h"

/* Changes that never pause put a reload off for no longer than this. */
#define PATIENCE_US (5 * SECOND)

struct reload_watcher {
  const char *dir;
  struct watch *watch;   /* It is NULL under --no-watch. */
  struct snapshot *last; /* It need not have loaded. It is NULL if the scripts were unreadable. */
  bool is_asked;
  int64_t quiet_us;  /* When the changes so far will have been left alone for long enough. */
  int64_t latest_us; /* When a snapshot is taken even if changes keep coming. */
};

struct reload_watcher *reload_watcher_new(const char *dir, bool watches, struct error *err) {
  struct watch *watch = watches ? watch_new(err) : NULL;
  if (watches && watch == NULL) return NULL;
  struct reload_watcher *watcher = g_new(struct reload_watcher, 1);
  *watcher = (struct reload_watcher){dir, watch, .quiet_us = NEVER, .latest_us = NEVER};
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
  if (watcher->quiet_us == NEVER) watcher->quiet_us = 0;
}

int reload_watcher_fd(const struct reload_watcher *watcher) {
  return watcher->watch != NULL ? watch_fd(watcher->watch) : -1;
}

int64_t reload_watcher_next_us(const struct reload_watcher *watcher) {
  return MIN(watcher->quiet_us, watcher->latest_us);
}

static bool note_changes(struct reload_watcher *watcher) {
  int64_t wait_us = watcher->watch != NULL ? watch_read(watcher->watch, SCRIPT_ENDING) : -1;
  if (wait_us < 0) return false;
  int64_t now_us = clock_steady_us();
  watcher->quiet_us = now_us + wait_us;
  watcher->latest_us = MIN(watcher->latest_us, now_us + PATIENCE_US);
  return true;
}

bool reload_watcher_check(struct reload_watcher *watcher, struct snapshot **snapshot,
                          struct error *err) {
  note_changes(watcher);
  if (watcher->quiet_us < NEVER) {
    if (clock_steady_us() < reload_watcher_next_us(watcher)) return false;
  } else if (watcher->watch == NULL ||
             (watcher->last != NULL && !snapshot_has_moved(watcher->last))) {
    return false;
  }
  struct snapshot *taken = snapshot_take(watcher->dir, watcher->watch, err);
  /* A save that began meanwhile may have put half a file in it, and half a file may well load. */
  if (clock_steady_us() < watcher->latest_us && note_changes(watcher)) {
    snapshot_unref(taken);
    return false;
  }
  bool is_due = watcher->is_asked || !snapshot_equal(taken, watcher->last);
  snapshot_unref(watcher->last);
  *snapshot = watcher->last = taken;
  watcher->is_asked = false;
  watcher->quiet_us = watcher->latest_us = NEVER;
  return is_due;
}
