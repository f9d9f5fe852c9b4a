/* records.h: reads a CSV file one record at a time, in flat memory. It knows nothing of headers.
 * Cells are UTF-8, exactly as written, except that every line break in one reads as "\n". */
#pragma once

#include <stdint.h>

#include "base/bytes.h"
#include "base/error.h"

enum { RECORDS_MOST_BYTES = 16 << 20, RECORDS_MOST_CELLS = 16384 }; /* for one record */

struct records;

/* Borrowed until the next read. Cell N is text[bounds[N]] up to text[bounds[N + 1]]. */
struct record {
  int64_t line; /* where it starts, or where reading failed */
  int count;    /* 0 at the end of the file */
  const char *text;
  const uint32_t *bounds;
};

/* A place between records: so many decoded bytes into the chunk at an offset of the file. */
struct records_position {
  int64_t offset, skip, line;
};

/* Takes what decoder_open takes. Call records_restart before reading. */
struct records *records_open(const char *path, const char *encoding, struct error *err);
void records_close(struct records *records);

/* Starts from the top with that separator. A preview ends with the file's first chunk, so it can
 * be followed by another restart, even on a pipe; a full read cannot. */
void records_restart(struct records *records, char separator, bool preview);
/* Until the next restart, drops the spaces around cells, though not those inside quotes. */
void records_trim(struct records *records);
/* Passes over records whose cells are all blank. */
bool records_read(struct records *records, struct record *record, struct error *err);

struct records_position records_tell(const struct records *records);
bool records_seek(struct records *records, struct records_position position, struct error *err);
