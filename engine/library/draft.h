/* draft.h: a file that appears under its name whole and on disk, or not at all. */
#pragma once

#include "base/bytes.h"
#include "base/error.h"

struct draft;

/* Begins a file for `path`, whose directory must exist. A file already there stays as it is. */
struct draft *draft_open(const char *path, struct error *err);
/* Makes the file a gzip file of what is written. Call it before the first write. To append to such
 * a file is to read it through first, which fails if it is damaged. */
bool draft_compress(struct draft *draft, struct error *err);
bool draft_write(struct draft *draft, struct bytes bytes, struct error *err);
/* Syncs the draft and puts it at its path. It keeps the permissions of a file that it replaces. */
bool draft_publish(struct draft *draft, struct error *err);
/* Adds the draft to the file at its path, in place of publishing it. It goes after `heading` if the
 * file is empty, and otherwise on a new line. The file is locked meanwhile, and a failure leaves
 * its content as it was. */
bool draft_append(struct draft *draft, struct bytes heading, struct error *err);
/* Frees the draft, and discards it if it has not been published. */
void draft_close(struct draft *draft);
