/* sidecar.h: the file beside an SQLite store through which its processes take turns to write,
 * prove that they are alive, wake each other and show progress. It holds nothing that must last. */
#pragma once

#include <stdatomic.h>

#include "store/notes.h"
#include "store/store.h"

struct sidecar;

/* `store_path` has its links resolved, so that every process finds the same file. */
struct sidecar *sidecar_open(const char *store_path, const struct store_options *options,
                             struct error *err);
void sidecar_close(struct sidecar *sidecar);

/* The turn to write. It belongs to the process, so one thread may take it and another give it up.
 */
bool sidecar_lock(struct sidecar *sidecar, struct error *err);
void sidecar_unlock(struct sidecar *sidecar);

bool sidecar_hold(struct sidecar *sidecar, int64_t owner, struct error *err);
bool sidecar_is_held(struct sidecar *sidecar, int64_t owner);

/* Over all processes. */
struct sync_failures {
  atomic_uint count;
  atomic_uint mended;
};
struct sync_failures *sidecar_sync_failures(struct sidecar *sidecar);

void sidecar_wake(struct sidecar *sidecar);
void sidecar_listen(struct sidecar *sidecar, void (*on_wake)(void *), void *context);

void sidecar_post_progress(struct sidecar *sidecar, const struct progress *progress);
bool sidecar_read_progress(struct sidecar *sidecar, struct progress *progress);
