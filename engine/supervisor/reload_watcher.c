#include "supervisor/reload_watcher.h"

#include "base/clock.h"

/* Changes that never pause put a reload off for no longer than this. */
#define PATIENCE_US (5 * SECOND)

struct lookout {
  const char *dir;
  struct watch *watch;   /* or NULL */
  struct snapshot *last; /* good or not; NULL if the scripts could not be read */
  bool is_asked;
  int64_t look_us;
  int64_t latest_us;
};

struct lookout *lookout_new(const char *dir, bool watches, struct error *err) {
  struct watch *watch = watches ? watch_new(err) : NULL;
  if (watches && watch == NULL) return NULL;
  struct lookout *lookout = g_new(struct lookout, 1);
  *lookout = (struct lookout){dir, watch, .look_us = NEVER, .latest_us = NEVER};
  return lookout;
}

void lookout_free(struct lookout *lookout) {
  if (lookout == NULL) return;
  snapshot_unref(lookout->last);
  watch_free(lookout->watch);
  g_free(lookout);
}

void lookout_ask(struct lookout *lookout) {
  lookout->is_asked = true;
  if (lookout->look_us == NEVER) lookout->look_us = 0;
}

int lookout_fd(const struct lookout *lookout) {
  return lookout->watch != NULL ? watch_fd(lookout->watch) : -1;
}

int64_t lookout_next_us(const struct lookout *lookout) {
  return MIN(lookout->look_us, lookout->latest_us);
}

static bool note_changes(struct lookout *lookout) {
  int64_t quiet_us = lookout->watch != NULL ? watch_read(lookout->watch, SCRIPT_ENDING) : -1;
  if (quiet_us < 0) return false;
  int64_t now_us = clock_steady_us();
  lookout->look_us = now_us + quiet_us;
  lookout->latest_us = MIN(lookout->latest_us, now_us + PATIENCE_US);
  return true;
}

static bool is_time_to_look(const struct lookout *lookout) {
  if (lookout->look_us < NEVER) return clock_steady_us() >= lookout_next_us(lookout);
  return lookout->watch != NULL && (lookout->last == NULL || snapshot_has_moved(lookout->last));
}

bool lookout_check(struct lookout *lookout, struct snapshot **snapshot, struct error *err) {
  note_changes(lookout);
  if (!is_time_to_look(lookout)) return false;
  struct snapshot *taken = snapshot_take(lookout->dir, lookout->watch, err);
  /* A save that began meanwhile may have left it half a file, and half a file may well load. */
  if (clock_steady_us() < lookout->latest_us && note_changes(lookout)) {
    snapshot_unref(taken);
    return false;
  }
  bool is_due = lookout->is_asked || !snapshot_equal(taken, lookout->last);
  snapshot_unref(lookout->last);
  *snapshot = lookout->last = taken;
  lookout->is_asked = false;
  lookout->look_us = lookout->latest_us = NEVER;
  return is_due;
}
