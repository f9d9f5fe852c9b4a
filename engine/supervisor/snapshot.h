/* snapshot.h: the scripts of a jobs directory as they were at one moment. Processes load from a
 * snapshot and never from disk, so a half-saved edit cannot reach one that is restarted. */
#pragma once

#include <glib.h>

#include "io/watch.h"

#define SCRIPT_ENDING ".lua"

struct snapshot {
  char *dir;            /* Its links are resolved. */
  GHashTable *files;    /* It maps each path below `dir` to a GBytes. */
  GArray *link_targets; /* This is private. */
};

/* Reads every script but hidden ones and specs, and adds what it reads to `watch` unless NULL. */
struct snapshot *snapshot_take(const char *dir, struct watch *watch, struct error *err);
struct snapshot *snapshot_ref(struct snapshot *snapshot);
void snapshot_unref(struct snapshot *snapshot);
/* Whether the directory's path, or a link in it, now leads to something else. */
bool snapshot_has_moved(const struct snapshot *snapshot);
/* Either may be NULL. */
bool snapshot_equal(const struct snapshot *a, const struct snapshot *b);
