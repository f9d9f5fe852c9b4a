#include "store/history_index.h"

#include "store/pack.h"

#define SEGMENT_SIZE (128 << 10)
#define INDEXED_BYTES_PER_INCREMENT (2 << 20)
#define SEGMENTS_PER_SEARCH 256

/* These and the hashes below decide which bits are stored. */
#define SLICES 16
#define BITS_PER_VALUE 18
#define PROBES 8
#define SHORTEST_SLICE 16
/* Neighbouring ids mostly end together, so they count as one value. */
#define IDS_PER_VALUE 16

#define LAST_INDEXED "coalesce(" HIGHEST("last", " FROM luajobs_history_segments") ", 0)"

enum value_kind { OF_IDS = 1, OF_KEY, OF_QUEUE };

/* The finalizer of SplitMix64, after which every bit depends on every other. */
static uint64_t mix(uint64_t bits) {
  bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
  bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
  return bits ^ bits >> 31;
}

static uint64_t hash_id(int64_t id) {
  return mix((uint64_t)id / IDS_PER_VALUE << 2 | OF_IDS);
}

static uint64_t hash_key(struct bytes key) {
  return mix(pack_hash(key) << 2 | OF_KEY);
}

/* Either may be "any", so that each combination that can be asked for is one value. */
static uint64_t hash_queue(struct bytes queue, int64_t outcome) {
  return mix((pack_hash(queue) << 2 | (uint64_t)outcome) << 2 | OF_QUEUE);
}

static size_t bit_of(uint64_t hash, int probe, size_t slice_size) {
  uint64_t random = mix(hash + (uint64_t)probe + 1) >> 32;
  return (size_t)(random * (slice_size * 8) >> 32);
}

static bool may_hold(struct bytes slice, uint64_t hash) {
  for (int probe = 0; probe < PROBES; probe++) {
    size_t bit = bit_of(hash, probe, slice.size);
    if (slice.size == 0 || !(slice.data[bit / 8] & 1 << bit % 8)) return false;
  }
  return true;
}

/* Building segments. */

struct segment {
  struct row_run rows;
  int64_t first_ended_us;
  int64_t last_ended_us;
  int64_t size;
  GArray *hashes;
  uint64_t last_ids; /* The last record's values, which the next one often shares. */
  struct bytes last_key;
};

static struct segment *segment_add(GArray *segments, int64_t first) {
  struct segment segment = {{first, first}, INT64_MAX, .last_ids = UINT64_MAX};
  segment.hashes = g_array_new(false, false, sizeof(uint64_t));
  g_array_append_val(segments, segment);
  return &g_array_index(segments, struct segment, segments->len - 1);
}

static void clear_segment(void *segment) {
  g_array_unref(((struct segment *)segment)->hashes);
}

static GArray *segments_new(void) {
  GArray *segments = g_array_new(false, false, sizeof(struct segment));
  g_array_set_clear_func(segments, clear_segment);
  return segments;
}

static void add_hash(struct segment *segment, uint64_t hash) {
  g_array_append_val(segment->hashes, hash);
}

static void add_record(void *context, const struct item *item) {
  struct segment *segment = context;
  if ((uint64_t)item->id / IDS_PER_VALUE != segment->last_ids) add_hash(segment, hash_id(item->id));
  if (item->key.size > 0 && item->key.data != segment->last_key.data) {
    add_hash(segment, hash_key(item->key));
  }
  segment->last_ids = (uint64_t)item->id / IDS_PER_VALUE;
  segment->last_key = item->key;
}

static Rows select_rows(struct store *store, struct row_run run) {
  return sql_select(
      store,
      "SELECT number, queue, ended, outcomes, size, id, last_id, count, key_mask, data"
      " FROM luajobs_history WHERE number BETWEEN :first AND :last ORDER BY number",
      ARGUMENTS(INT(first, run.first), INT(last, run.last)));
}

static void add_row(struct segment *segment, const Rows *rows) {
  segment->rows.last = rows_int(rows, 0);
  segment->first_ended_us = MIN(segment->first_ended_us, rows_int(rows, 2));
  segment->last_ended_us = MAX(segment->last_ended_us, rows_int(rows, 2));
  segment->size += rows_int(rows, 4);
  add_hash(segment, hash_queue(rows_bytes(rows, 1), RECORD_ANY));
  for (int outcome = RECORD_DONE; outcome <= RECORD_CANCELLED; outcome++) {
    if (!(rows_int(rows, 3) & 1 << outcome)) continue;
    add_hash(segment, hash_queue(rows_bytes(rows, 1), outcome));
    add_hash(segment, hash_queue((struct bytes){0}, outcome));
  }
  int64_t first_id = rows_int(rows, 5), last_id = rows_int(rows, 6), count = rows_int(rows, 7);
  if (rows_int(rows, 8) == 0 && last_id - first_id + 1 == count) {
    /* The columns say all about a burst of consecutive items without keys. */
    for (int64_t id = first_id; id < last_id; id += IDS_PER_VALUE) add_hash(segment, hash_id(id));
    add_hash(segment, hash_id(last_id));
    return;
  }
  segment->last_key = (struct bytes){0};
  pack_each(rows->store, first_id, count, rows_bytes(rows, 9), add_record, segment);
}

/* Removes the repeats from a list of hashes, with a table of those that it has seen. */
static void keep_distinct(GArray *hashes) {
  size_t mask = ((size_t)2 << g_bit_storage(hashes->len)) - 1;
  g_autofree uint64_t *seen = g_new0(uint64_t, mask + 1);
  uint64_t *list = (uint64_t *)hashes->data;
  guint count = 0;
  for (guint i = 0; i < hashes->len; i++) {
    size_t place = list[i] & mask;
    while (seen[place] != 0 && seen[place] != list[i]) place = (place + 1) & mask;
    if (seen[place] == 0) seen[place] = list[count++] = list[i];
  }
  g_array_set_size(hashes, count);
}

static void write_segments(struct store *store, const GArray *segments) {
  g_autoptr(GPtrArray) memory = g_ptr_array_new_with_free_func(g_free);
  g_auto(Given) heads = given_new(6);
  g_auto(Given) filters = given_new(3);
  for (guint i = 0; i < segments->len; i++) {
    const struct segment *segment = &g_array_index(segments, struct segment, i);
    keep_distinct(segment->hashes);
    const uint64_t *hashes = (const uint64_t *)segment->hashes->data;
    size_t counts[SLICES] = {0};
    for (guint n = 0; n < segment->hashes->len; n++) counts[hashes[n] % SLICES]++;

    char *slices[SLICES];
    size_t sizes[SLICES];
    int64_t filter_size = 0;
    for (int slice = 0; slice < SLICES; slice++) {
      if (counts[slice] == 0) continue;
      sizes[slice] = counts[slice] * BITS_PER_VALUE / 8 + SHORTEST_SLICE;
      slices[slice] = g_malloc0(sizes[slice]);
      g_ptr_array_add(memory, slices[slice]);
      filter_size += (int64_t)sizes[slice] + HISTORY_ROW_OVERHEAD / 2;
      struct bytes bits = {slices[slice], sizes[slice]};
      GIVE(&filters, AS_INT(segment->rows.last), AS_INT(slice), AS_BLOB(bits));
    }
    for (guint n = 0; n < segment->hashes->len; n++) {
      for (int probe = 0; probe < PROBES; probe++) {
        size_t bit = bit_of(hashes[n], probe, sizes[hashes[n] % SLICES]);
        ((unsigned char *)slices[hashes[n] % SLICES])[bit / 8] |= 1U << bit % 8;
      }
    }
    GIVE(&heads, AS_INT(segment->rows.last), AS_INT(segment->rows.first),
         AS_INT(segment->first_ended_us), AS_INT(segment->last_ended_us), AS_INT(segment->size),
         AS_INT(filter_size));
  }
  sql_run_given(
      store,
      "INSERT OR FAIL INTO luajobs_history_segments SELECT c0, c1, c2, c3, c4, c5" FROM_GIVEN,
      ARGUMENTS(GIVEN(&heads)));
  sql_run_given(store, "INSERT OR FAIL INTO luajobs_history_filters SELECT c0, c1, c2" FROM_GIVEN,
                ARGUMENTS(GIVEN(&filters)));
}

/* The first rows that are in no segment. It adds up sizes until they reach `most_bytes`. */
static int64_t measure_new_rows(struct store *store, int64_t most_bytes, struct row_run *run) {
  g_auto(Rows) rows = sql_select(store,
                                 "SELECT number, size FROM luajobs_history"
                                 " WHERE number > " LAST_INDEXED " ORDER BY number LIMIT :most",
                                 ARGUMENTS(INT(most, most_bytes / HISTORY_ROW_OVERHEAD)));
  int64_t bytes = 0;
  for (; bytes < most_bytes && rows_next(&rows); bytes += rows_int(&rows, 1)) {
    if (bytes == 0) run->first = rows_int(&rows, 0);
    run->last = rows_int(&rows, 0);
  }
  return bytes;
}

bool history_index_is_behind(struct store *store) {
  struct row_run run;
  return measure_new_rows(store, SEGMENT_SIZE, &run) >= SEGMENT_SIZE;
}

void history_index_extend(struct store *store) {
  struct row_run run;
  if (measure_new_rows(store, INDEXED_BYTES_PER_INCREMENT, &run) < SEGMENT_SIZE) return;
  g_autoptr(GArray) segments = segments_new();
  struct segment *open = NULL;
  g_auto(Rows) rows = select_rows(store, run);
  while (rows_next(&rows)) {
    if (open == NULL) open = segment_add(segments, rows_int(&rows, 0));
    add_row(open, &rows);
    if (open->size >= SEGMENT_SIZE) open = NULL;
  }
  if (open != NULL) g_array_set_size(segments, segments->len - 1);
  write_segments(store, segments);
}

/* Merging segments. */

/* Neighbours that together are no larger than one segment. */
struct neighbours {
  struct row_run rows;
  int64_t size;
  int count;
};

/* Finds the groups in and beside a run of rows that are worth building afresh. */
static GArray *find_mergeable(struct store *store, struct row_run run) {
  GArray *groups = g_array_new(false, false, sizeof(struct neighbours));
  /* clang-format off */
  g_auto(Rows) rows = sql_select(store,
      "SELECT first, last, size FROM luajobs_history_segments"
      " WHERE last >= coalesce("
            HIGHEST("last", " FROM luajobs_history_segments WHERE last < :first") ", 0)"
      "   AND last <= coalesce("
            LOWEST("last", " FROM luajobs_history_segments WHERE last >= :last") ", :last)"
      " ORDER BY last",
      ARGUMENTS(INT(first, run.first), INT(last, run.last)));
  /* clang-format on */
  struct neighbours group = {0};
  for (int64_t budget = INDEXED_BYTES_PER_INCREMENT;;) {
    bool has_more = rows_next(&rows);
    if (!has_more || group.size + rows_int(&rows, 2) > SEGMENT_SIZE) {
      if (group.count > 0 && (group.size == 0 || (group.count > 1 && budget > 0))) {
        g_array_append_val(groups, group);
        budget -= group.size;
      }
      group = (struct neighbours){0};
    }
    if (!has_more) return groups;
    if (group.count++ == 0) group.rows.first = rows_int(&rows, 0);
    group.rows.last = rows_int(&rows, 1);
    group.size += rows_int(&rows, 2);
  }
}

static void remove_segments(struct store *store, struct row_run run) {
  g_auto(Given) slices = given_new(1);
  for (int slice = 0; slice < SLICES; slice++) GIVE(&slices, AS_INT(slice));
  sql_run(store,
          "DELETE FROM luajobs_history_filters"
          " WHERE segment BETWEEN :first AND :last AND slice" IN_GIVEN,
          ARGUMENTS(INT(first, run.first), INT(last, run.last), GIVEN(&slices)));
  sql_run(store, "DELETE FROM luajobs_history_segments WHERE last BETWEEN :first AND :last",
          ARGUMENTS(INT(first, run.first), INT(last, run.last)));
}

void history_index_shrink(struct store *store, const Given *losses, struct row_run run) {
  /* clang-format off */
  sql_run(store,
      "UPDATE OR FAIL luajobs_history_segments SET size = size - lost.bytes FROM ("
      "  SELECT " LOWEST("last", " FROM luajobs_history_segments WHERE last >= c0") " AS segment,"
      "    sum(c1) AS bytes" FROM_GIVEN " GROUP BY 1"
      ") AS lost WHERE last = lost.segment",
      ARGUMENTS(GIVEN(losses)));
  /* clang-format on */
  g_autoptr(GArray) groups = find_mergeable(store, run);
  g_autoptr(GArray) segments = segments_new();
  for (guint i = 0; i < groups->len; i++) {
    const struct neighbours *group = &g_array_index(groups, struct neighbours, i);
    remove_segments(store, group->rows);
    if (group->size == 0) continue;
    struct segment *merged = segment_add(segments, group->rows.first);
    g_auto(Rows) rows = select_rows(store, group->rows);
    while (rows_next(&rows)) add_row(merged, &rows);
  }
  write_segments(store, segments);
}

/* Searching. */

/* Keeps only the segments that may hold the value. Both lists are newest first. */
static void keep_holders(struct store *store, GArray *segments, uint64_t hash) {
  if (segments->len == 0) return;
  struct row_run *list = (struct row_run *)segments->data;
  g_auto(Rows) rows =
      sql_select(store,
                 "SELECT segment, bits FROM luajobs_history_filters"
                 " WHERE slice = :slice AND segment BETWEEN :first AND :last ORDER BY segment DESC",
                 ARGUMENTS(INT(slice, (int64_t)(hash % SLICES)),
                           INT(first, list[segments->len - 1].last), INT(last, list[0].last)));
  guint kept = 0;
  for (guint next = 0; next < segments->len && rows_next(&rows);) {
    while (next < segments->len && list[next].last > rows_int(&rows, 0)) next++;
    if (next == segments->len || list[next].last != rows_int(&rows, 0)) continue;
    if (may_hold(rows_bytes(&rows, 1), hash)) list[kept++] = list[next];
    next++;
  }
  g_array_set_size(segments, kept);
}

int64_t history_index_find(struct store *store, const struct history_query *query, int64_t last,
                           GArray *runs) {
  struct row_run newest = {sql_int(store, "SELECT " LAST_INDEXED, NO_ARGUMENTS) + 1, last};
  if (newest.first <= newest.last) g_array_append_val(runs, newest);

  /* A search that every segment can answer will soon have enough, and needs only the next few. */
  bool has_queue = query->queue.size > 0 || query->outcome != RECORD_ANY;
  bool is_narrow = query->id != 0 || query->key.size > 0 || has_queue;
  int64_t most = is_narrow ? INT64_MAX : SEGMENTS_PER_SEARCH;
  g_autoptr(GArray) segments = g_array_new(false, false, sizeof(struct row_run));
  g_auto(Rows) rows =
      sql_select(store,
                 "SELECT first, last FROM luajobs_history_segments"
                 " WHERE first <= :last AND last_ended >= :since AND first_ended < :before"
                 " ORDER BY last DESC LIMIT :most",
                 ARGUMENTS(INT(last, last), INT(since, query->since_us),
                           INT(before, query->before_us != 0 ? query->before_us : INT64_MAX),
                           INT(most, most)));
  struct row_run oldest = {0};
  while (rows_next(&rows)) {
    oldest = (struct row_run){rows_int(&rows, 0), rows_int(&rows, 1)};
    g_array_append_val(segments, oldest);
  }
  int64_t reached = segments->len == most ? oldest.first : 0;

  if (query->id != 0) keep_holders(store, segments, hash_id(query->id));
  if (query->key.size > 0) keep_holders(store, segments, hash_key(query->key));
  if (has_queue) keep_holders(store, segments, hash_queue(query->queue, query->outcome));
  g_array_append_vals(runs, segments->data, segments->len);
  return reached;
}
