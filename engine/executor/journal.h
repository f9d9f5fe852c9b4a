/* journal.h: what a job has asked of the store since its last wait, with a digest of each answer.
 *
 * To replay a journal is to ask it all again. If every answer is the same, the job would have done
 * the same had it run just now, so it can go on as if it had. isolation.h says when that is done.
 */
#pragma once

#include "executor/mutex.h"
#include "store/session.h"
#include "store/stamps.h"

/* A journal takes no more entries once they would hold this much memory. */
#define JOURNAL_LIMIT_BYTES (16 << 20)
#define NO_ENTRY SIZE_MAX

/* Start it as all zeros. Others may read the fields. */
struct journal {
  char *entries;
  size_t size;
  size_t capacity;
  size_t outside_bytes; /* The runner keeps so much for the calls. */
  bool is_full;
  size_t calls;
  size_t additions;
  table_set tables;         /* All that its queries have used. */
  table_set missing_tables; /* These were used by reads that did not fit in the journal. */
  int64_t last_ids[ID_KINDS];
};

void journal_clear(struct journal *journal);
void journal_destroy(struct journal *journal);

/* A digest starts as 0, and these add to it. It is no defence against a crafted collision. */
static inline uint64_t digest_word(uint64_t digest, uint64_t word) {
  digest = (digest ^ word) * 0x9E3779B97F4A7C15U + 1;
  return digest ^ digest >> 32;
}
uint64_t digest_bytes(uint64_t digest, struct bytes bytes);

/* Each of the next two returns the position of a new entry, or NO_ENTRY if the journal is full. */

size_t journal_add_query(struct journal *journal, struct bytes sql, const struct value *parameters,
                         size_t count, bool writes);
/* A call is a write that the runner can make again. It fills `size` bytes at journal_call_record
 * with what it needs for that, and keeps `outside_bytes` more elsewhere. */
size_t journal_add_call(struct journal *journal, size_t size, size_t outside_bytes);
/* Even a full journal takes the next two. The first records where a jobs.transaction began and how
 * it ended. The second records additions, as store/receipts.h describes them. */
void journal_add_savepoint(struct journal *journal, enum savepoint_action action);
void journal_add_additions(struct journal *journal, struct bytes additions);
/* Appends all the additions that no savepoint has undone. */
void journal_collect_additions(const struct journal *journal, GString *additions);
/* Says that an answer is missing from the journal, which can therefore not be replayed. */
void journal_note_gap(struct journal *journal);

/* What one query_fetch gave. */
struct fetched {
  const struct query *query; /* It is NULL in a session, where any table may have been used. */
  size_t limit;
  const struct result *rows;
  guint first_value;           /* The rows before this one are from an earlier fetch. */
  const struct error *failure; /* or NULL */
};
uint64_t digest_fetched(uint64_t digest, const struct fetched *fetched);
/* Adds to the answer of a query. `position` may be NO_ENTRY. */
void journal_add_answer(struct journal *journal, size_t position, const struct fetched *fetched);
void *journal_call_record(struct journal *journal, size_t position);
void journal_end_call(struct journal *journal, size_t position, const struct stamps *stamps,
                      uint64_t digest);

/* One entry, for a caller that replays one at a time. The first is at position 0. */
struct journal_entry {
  size_t next; /* This is the position of the next one. */
  bool is_savepoint;
  enum savepoint_action savepoint;
  struct bytes sql; /* It has no data unless the entry is a query. */
  const struct value *parameters;
  size_t count;
  size_t most_rows;
  uint64_t digest;
};
/* What the entry points to lasts until the journal next changes. */
struct journal_entry journal_read(const struct journal *journal, size_t position);

struct replay {
  struct store *store;
  struct mutex *mutex; /* The caller holds it. It is released while a query runs apart. */
  /* The answers held at this version, so a read whose tables have not changed since is skipped. */
  int64_t version;
  struct query_plan plan; /* Every query runs under a copy of it. */
  /* These two get the plan's context. `call` returns the digest of the answer. */
  uint64_t (*call)(void *context, const void *record);
  void (*savepoint)(void *context, enum savepoint_action action);
};

enum replay_result { REPLAY_SAME, REPLAY_DIFFERENT, REPLAY_FAILED };
/* It fails if it is stopped, or if the store fails. The caller then undoes what it wrote. */
enum replay_result journal_replay(const struct journal *journal, const struct replay *replay,
                                  struct error *err);
