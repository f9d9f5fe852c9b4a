/* lines.h: parked items that stand in line for a signal or for a limit's permit, and the children
 * that nobody waits for any more.
 *
 * A line has the name of its signal or its limit, and is served in the order of its tickets, which
 * store_new_tokens gives out. An item that waits for any of several signals has a ticket in each of
 * their lines. */
#pragma once

#include "store/items.h"

struct line_entry {
  int64_t ticket;
  int64_t item;
  struct bytes name;
};

struct name_count {
  struct bytes name;
  int64_t count;
};

/* `entries` is an array of line_entry. */
void store_join_lines(struct store *store, const GArray *entries);
void store_leave_lines(struct store *store, const GArray *tickets);
/* For each struct name_count, whose names must differ, appends so many entries from the front of
 * that line. Those of one line are in order, and their names are put in `memory`. */
void store_read_lines(struct store *store, const GArray *wanted, GArray *entries,
                      GStringChunk *memory);

/* Notes that the children in an array of struct range are to be cancelled. */
void store_add_orphans(struct store *store, const GArray *ranges);
/* Takes one increment of those off the list, and appends their ids. */
void store_take_orphans(struct store *store, GArray *ids);
