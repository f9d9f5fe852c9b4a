/* history_index.h: how a search finds the few rows of the history that it needs. This header is
 * private to the store.
 *
 * The sweep divides the rows into segments: runs of consecutive numbers that hold about 128 KiB,
 * whether that is a few bursts or a thousand single records. A segment has the times of its first
 * and last records, and a Bloom filter of their ids, keys, queues and outcomes. The filter says for
 * certain that a segment lacks a value, and is wrong about having it once in some thousands.
 *
 * A full history has some thousands of segments. Each filter is stored in slices, of which a value
 * belongs to one, so a search reads only that slice of every segment. The newest rows are in no
 * segment yet, and every search reads them.
 *
 * Trimming leaves a quiet queue's rows in old segments. Neighbours that have become small are
 * merged, so that the number of segments stays in proportion to the history's size. */
#pragma once

#include "store/history.h"
#include "store/sql.h"

/* What a row costs beside its data: its other columns, and its entry in the index by queue. */
#define HISTORY_ROW_OVERHEAD 80

/* The rows whose numbers are from `first` to `last`. */
struct row_run {
  int64_t first;
  int64_t last;
};

/* Whether enough new rows have gathered for a segment. */
bool history_index_is_behind(struct store *store);
/* Makes segments of one increment of them. */
void history_index_extend(struct store *store);
/* Appends runs to an array of them, newest first. They hold every match among the rows up to
 * `last`, down to the number that it returns. That is 0 unless older ones may match too. */
int64_t history_index_find(struct store *store, const struct history_query *query, int64_t last,
                           GArray *runs);

/* A row that loses some of its records, or with a `count` of 0 all of them. */
struct row_change {
  int64_t number;
  const char *queue;
  int64_t old_size;
  int64_t count;
  struct bytes data;
};
/* Applies an array of those to the rows, to the sizes of their queues, and to the index. */
void history_change_rows(struct store *store, const GArray *changes);
/* Each given row is a row's number, and how many bytes it has lost. They are all in that run. */
void history_index_shrink(struct store *store, const Given *losses, struct row_run run);
