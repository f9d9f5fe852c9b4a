/* records.h: reads a CSV file one record at a time, in flat memory. It knows nothing of headers.
 *
 * Cells are UTF-8 and are as written, with two exceptions. Every line break in a cell reads as
 * "\n", and the apostrophe that escapes a formula is removed. */
#pragma once

#include <stdint.h>

#include "base/bytes.h"
#include "base/error.h"

/* These limits hold for each record. */
enum { RECORDS_MAX_BYTES = 16 << 20, RECORDS_MAX_CELLS = 16384 };

struct records;

enum records_quoting {
  RECORDS_QUOTED,   /* A quote at the start of a cell opens it, as RFC 4180 says. */
  RECORDS_UNQUOTED, /* Every quote is text. */
  /* Cells are read as quoted, but a record is an error if its quotes could just as well be text:
   * if a cell has no need of them, or if its lines could each be a row. */
  RECORDS_PROBABLY_QUOTED,
};

struct records_dialect {
  char separator;
  enum records_quoting quoting;
  bool trims; /* Spaces around a cell are dropped, though not those inside its quotes. */
};

/* A record is borrowed until the next read. Cell N is text[bounds[N]] up to text[bounds[N + 1]]. */
struct record {
  int64_t line; /* The record starts on this line, or reading failed there. */
  int count;    /* There are no cells at the end of the file. */
  const char *text;
  const uint32_t *bounds;
  /* The file ends inside this record, and it has fewer cells than each record before it. */
  bool is_cut_short;
};

/* A position lies between two records, `skip` decoded bytes into the chunk that starts at `offset`.
 * It remembers how many cells the shortest record before it had, which is 0 if there was none. */
struct records_position {
  int64_t offset, skip, line, fewest_cells;
};

/* Whether the cell is written behind an apostrophe, so that no spreadsheet runs it as a formula.
 * Apostrophes that it already starts with make no difference, so the escape can be reversed. */
bool records_needs_escape(struct bytes cell);

/* Takes what decoder_open takes. Call records_restart before reading. */
struct records *records_open(const char *path, const char *encoding, struct error *err);
void records_close(struct records *records);

/* Starts from the top. A preview ends with the file's first chunk, so another restart can follow
 * it, even on a pipe. No restart can follow a full read. */
void records_restart(struct records *records, struct records_dialect dialect, bool is_preview);
/* Compares later records with one of that many cells, and no longer with those read so far. */
void records_expect_cells(struct records *records, int count);
/* Reads the next record that has a cell which is not blank. */
bool records_read(struct records *records, struct record *record, struct error *err);

struct records_position records_tell(const struct records *records);
bool records_seek(struct records *records, struct records_position position, struct error *err);
