/* notes.h: what is known about an item beside its payload. It all goes when the item does, provided
 * that the item has FLAG_HAS_NOTES by then. */
#pragma once

#include <glib.h>

#include "store/items.h"

struct item_error {
  int64_t attempt;
  int64_t time_us;
  struct bytes message;
  struct bytes traceback;
};

void store_add_error(struct store *store, int64_t item, const struct item_error *error);
/* Visits the latest `limit` errors, oldest first. `visit` must leave the store alone. */
void store_each_error(struct store *store, int64_t item, int64_t limit,
                      void (*visit)(void *context, const struct item_error *), void *context);
/* The same for the latest error of each of these items, lowest id first. */
void store_each_last_error(struct store *store, struct item *const *items, size_t count,
                           void (*visit)(void *context, int64_t item, const struct item_error *),
                           void *context);
/* Visits the latest `limit` errors of each of those items, newest first, with only the first bytes
 * of their texts. Only an item's newest error has its traceback. */
void store_each_error_start(struct store *store, const GArray *ids, int64_t limit, int64_t longest,
                            void (*visit)(void *context, int64_t item, const struct item_error *),
                            void *context);

/* Named values: what a step returned, and under NOTE_RESULT what a kept job did. */
#define NOTE_RESULT ((struct bytes){"", 0})
void store_set_note(struct store *store, int64_t item, struct bytes name, struct bytes value);
bool store_get_note(struct store *store, int64_t item, struct bytes name, GString *value);
void store_remove_notes(struct store *store, int64_t item);
void store_remove_note(struct store *store, int64_t item, struct bytes name);
/* Removes those notes of these items whose names start with that text. */
void store_remove_notes_starting(struct store *store, const GArray *ids, const char *start);

struct note {
  int64_t item;
  struct bytes name;
  struct bytes value;
};
/* Visits the first `limit` notes of these items, in the order of their ids. A value that is longer
 * than `longest` is left out. `visit` must leave the store alone. */
void store_each_note(struct store *store, const GArray *ids, int64_t limit, int64_t longest,
                     void (*visit)(void *context, const struct note *), void *context);

struct progress {
  int64_t item;
  int64_t created_us; /* The item's time tells it from one that had its id before a restore. */
  double fraction;
  char message[232];
};

/* Progress is outside every transaction, so it shows while its job holds a write open. It is a
 * hint that nothing depends on, and is not synced. These two need no write lock. */
void store_post_progress(struct store *store, const struct progress *progress);
/* Fills in the rest, given `item` and `created_us`. */
bool store_read_progress(struct store *store, struct progress *progress);
