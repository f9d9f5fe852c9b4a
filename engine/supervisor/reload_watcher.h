/* reload_watcher.h: says when it is time to reload, and from which snapshot. */
#pragma once

#include "supervisor/snapshot.h"

struct reload_watcher;

/* Keeps `dir`. Unless it `watches`, it takes a snapshot only when it is asked to. */
struct reload_watcher *reload_watcher_new(const char *dir, bool watches, struct error *err);
void reload_watcher_free(struct reload_watcher *watcher);

/* Asks for a snapshot even if nothing has changed. A save that is under way is waited for. */
void reload_watcher_ask(struct reload_watcher *watcher);

/* Call reload_watcher_check when this descriptor (or -1) is readable, at this steady time, and a
 * few times a second, since no event tells of a link that now leads elsewhere. */
int reload_watcher_fd(const struct reload_watcher *watcher);
int64_t reload_watcher_next_us(const struct reload_watcher *watcher);

/* Whether a reload is due. If so, *snapshot lasts until the next call, or is NULL and err says why
 * the scripts cannot be read. */
bool reload_watcher_check(struct reload_watcher *watcher, struct snapshot **snapshot,
                          struct error *err);
