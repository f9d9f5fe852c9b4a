/* lookout.h: says when it is time to reload, and from which snapshot. */
#pragma once

#include "supervisor/snapshot.h"

struct lookout;

/* Keeps `dir`. Unless it `watches`, it looks only when it is asked to. */
struct lookout *lookout_new(const char *dir, bool watches, struct error *err);
void lookout_free(struct lookout *lookout);

/* Asks for a snapshot even if nothing has changed. A save that is under way is waited for. */
void lookout_ask(struct lookout *lookout);

/* Call lookout_check when this descriptor (or -1) is readable, at this steady time, and a few times
 * a second, since no event tells of a link that now leads elsewhere. */
int lookout_fd(const struct lookout *lookout);
int64_t lookout_next_us(const struct lookout *lookout);

/* Whether a reload is due. If so, *snapshot lasts until the next call, or is NULL and err says why
 * the scripts cannot be read. */
bool lookout_check(struct lookout *lookout, struct snapshot **snapshot, struct error *err);
