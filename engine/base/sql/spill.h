/* spill.h: rows that wait in a temporary file, so that a large result takes little memory and yet
 * keeps no connection busy. The file is in $TMPDIR, and has no name. */
#pragma once

#include <stdio.h>

#include "base/sql/result.h"

/* Start it as all zeros. All pages are written before the first is read. */
struct spill {
  FILE *file; /* It is NULL until the first write. */
  bool is_reading;
};

/* Appends the rows as one page. */
bool spill_write(struct spill *spill, const struct result *rows, struct error *err);
/* Replaces the rows with the next page, or with none at the end. */
bool spill_read(struct spill *spill, struct result *rows, struct error *err);
void spill_clear(struct spill *spill);
