/* record.h: what goes into the record of a finished item. store/history.h stores the records.
 *
 * An item's `events` are a run of lists in CBOR, each of which starts with its kind:
 *
 *   "log", time, attempt, level, message, fields as a JSON object
 *   "error", time, attempt, message, traceback
 *   "note", name, value        a step or a wait: see store/notes.h
 *   "data", size, value        the payload was larger than a record keeps, and this is abridged
 *   "result", size             so was the result, which the item holds abridged
 *   "omitted"                  some events did not fit
 *
 * A live item carries the log lines of its jobs so far, so they cost no statement. The rest is
 * added when it ends. An item that logs nothing and succeeds at once has no events at all. */
#pragma once

#include "base/log.h"
#include "store/history.h"

struct log_line {
  int64_t time_us;
  int64_t attempt;
  enum log_level level;
  struct bytes message;
  const struct log_field *fields;
  size_t field_count;
};

/* Adds a line to a job's log, which it creates if need be. The oldest lines make room. */
void record_add_line(GByteArray **log, const struct log_line *line);
/* Adds a job's log to the events of its item, which may go on to borrow the log's bytes.
 * `is_shared` says that the job had other items too. */
void record_add_log(struct selection *selection, struct item *item, GByteArray *log,
                    bool is_shared);
/* Completes the records of those items of a selection that have an outcome. It must come before
 * the selection is saved, which removes their errors, notes and large payloads. */
void records_complete(struct store *store, struct selection *selection);
/* Appends the events as one list, which can be read like a payload. */
void record_list_events(GString *out, struct bytes events);
