/* watch.h: says when scripts have changed and the editor has finished with them. */
#pragma once

#include <stdint.h>

#include "base/error.h"

struct watch;

struct watch *watch_new(struct error *err);
void watch_free(struct watch *watch);
/* Watches a file, or the entries of one directory. */
bool watch_add(struct watch *watch, const char *path, struct error *err);

/* Call watch_read when this is readable. */
int watch_fd(const struct watch *watch);
/* Returns how long to wait for more changes before reading the files, or -1 if none of these
 * changes could matter to a name with that ending. */
int64_t watch_read(struct watch *watch, const char *ending);
