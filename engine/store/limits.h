/* limits.h: what each limit of jobs.limit has allowed lately. core/throttle.h has the rules. */
#pragma once

#include "store/lines.h"

struct limit_row {
  struct bytes name; /* It is also the name of its line. */
  int64_t most;
  int64_t per_us;
  int64_t due_us; /* When the upkeep is to serve its line, or else to remove it. */
  bool has_line;
  struct bytes permits;
};

/* Reads the limit that `row` names, if it is stored. The bytes are put in `memory`. */
bool store_get_limit(struct store *store, struct limit_row *row, GStringChunk *memory);
/* Appends one increment of those that are due to an array of limit_row. */
void store_due_limits(struct store *store, GArray *limits, GStringChunk *memory);
/* Stores limits whose names differ. One whose time is 0 is removed. */
void store_set_limits(struct store *store, const struct limit_row *limits, size_t count);
/* Gives each of these limits a line and makes it due, unless it has one. Names may repeat. */
void store_open_limit_lines(struct store *store, const GArray *limits);
