/* edits.c: the rows of spans.
 *
 * Items that were pushed one at a time are a span each, yet are claimed and ended together. So the
 * same change to many spans is collected, and made by one statement. A piece that is cut off a span
 * is about to be changed or removed, so it gets its row only after that, if at all. */
#include "store/sql.h"

static enum item_line line_of(const struct span *span) {
  return span->batch != 0 ? LINE_BATCHED : span->key[0] != '\0' ? LINE_KEYED : LINE_PLAIN;
}

static void insert_row(struct store *store, const struct span *span, struct range ids) {
  sql_run(store,
          "INSERT INTO luajobs_items VALUES ("
          "  :last_id, :count, :queue, :state, :line, :priority, :place, :created, :changed, :due,"
          "  :owner, :attempts, :crashes, :flags, :batch, :stage, :key, :unique_key, :payload)",
          ARGUMENTS(INT(last_id, ids.id + ids.count - 1), INT(count, ids.count),
                    TEXT(queue, span->queue), INT(state, span->state), INT(line, line_of(span)),
                    INT(priority, span->priority), INT(place, span->place),
                    INT(created, span->created_us), INT(changed, span->changed_us),
                    INT(due, span->due_us), INT(owner, span->owner), INT(attempts, span->attempts),
                    INT(crashes, span->crashes), INT(flags, span->flags), INT(batch, span->batch),
                    INT(stage, span->stage), TEXT(key, span->key),
                    BLOB(unique_key, bytes_or_none(span->unique_key, span->unique_size)),
                    BLOB(payload, bytes_or_none(span->payload, span->payload_size))));
}

static void write_span(struct store *store) {
  struct span *span = &store->backlog.span;
  if (span->count == 0) return;
  insert_row(store, span, (struct range){span->id, span->count});
  if (store->backlog.is_span_new) counts_add(store, span->queue, span->state, span->count);
  span->count = 0;
}

static void write_rest(struct store *store) {
  struct range *rest = &store->backlog.rest;
  if (rest->count == 0) return;
  sql_run(store, "UPDATE luajobs_items SET count = :count WHERE last_id = :last_id",
          ARGUMENTS(INT(count, rest->count), INT(last_id, rest->id + rest->count - 1)));
  rest->count = 0;
}

/* OR FAIL spares SQLite a copy of each page, by which it could undo half of the statement. */
#define UPDATE_SPANS                                                  \
  "UPDATE OR FAIL luajobs_items SET"                                  \
  "  state = :state, changed = :changed, due = :due, owner = :owner," \
  "  attempts = :attempts, crashes = :crashes, flags = :flags WHERE last_id"
#define DELETE_SPANS "DELETE FROM luajobs_items WHERE last_id"
#define IN_RANGE " BETWEEN :first AND :last"

/* Neighbours need no list. */
static void write_edit(struct store *store) {
  const struct edit *edit = &store->backlog.edit;
  GArray *ids = store->backlog.edited_ids;
  if (ids->len == 0) return;
  struct argument which[] = {INT(first, g_array_index(ids, int64_t, 0)),
                             INT(last, g_array_index(ids, int64_t, ids->len - 1)),
                             {NULL}};
  bool has_gaps = store->backlog.edit_has_gaps;
  if (has_gaps) {
    which[0] = sql_id_list(store, ids);
    which[1].name = NULL;
  }
  if (edit->removes) {
    sql_run(store, has_gaps ? DELETE_SPANS IN_IDS : DELETE_SPANS IN_RANGE, which);
  } else {
    sql_run(
        store, has_gaps ? UPDATE_SPANS IN_IDS : UPDATE_SPANS IN_RANGE,
        ARGUMENTS(INT(state, edit->state), INT(changed, edit->changed_us), INT(due, edit->due_us),
                  INT(owner, edit->owner), INT(attempts, edit->attempts),
                  INT(crashes, edit->crashes), INT(flags, edit->flags), which[0], which[1]));
  }
  g_array_set_size(ids, 0);
  store->backlog.edit_has_gaps = false;
}

void edits_write(struct store *store) {
  write_edit(store);
  write_rest(store);
  write_span(store);
}

void edits_hold(struct store *store, const struct span *span, bool is_new) {
  write_span(store);
  store->backlog.span = *span;
  store->backlog.is_span_new = is_new;
}

/* The row stays with the last of the two or three pieces. */
void edits_cut(struct store *store, struct span *span, struct range part) {
  struct backlog *backlog = &store->backlog;
  int64_t end = span->id + span->count;
  int64_t stop = part.id + part.count;
  write_span(store);
  if (backlog->rest.id + backlog->rest.count != end) write_rest(store);
  backlog->rest = stop < end ? (struct range){stop, end - stop} : part;
  if (part.id > span->id) insert_row(store, span, (struct range){span->id, part.id - span->id});
  span->id = part.id;
  span->count = part.count;
  if (stop < end) edits_hold(store, span, false);
}

/* A span that is being pushed gets its row before anyone can read it, so nobody has a copy. It may
 * have another's id all the same, since a poisoned store hands out any. */
static bool is_held_back(const struct backlog *backlog, const struct span *span) {
  return backlog->span.count > 0 && !backlog->is_span_new && backlog->span.id == span->id;
}

static bool is_same(const struct edit *edit, const struct edit *next) {
  return edit->removes == next->removes && edit->state == next->state &&
         llabs(edit->changed_us - next->changed_us) < SAME_MOMENT && edit->due_us == next->due_us &&
         edit->owner == next->owner && edit->attempts == next->attempts &&
         edit->crashes == next->crashes && edit->flags == next->flags;
}

static void add_edit(struct store *store, const struct span *span, struct edit edit) {
  struct backlog *backlog = &store->backlog;
  if (backlog->edited_ids->len == LONGEST_ID_LIST || !is_same(&backlog->edit, &edit))
    write_edit(store);
  GArray *ids = backlog->edited_ids;
  if (ids->len == 0) {
    backlog->edit = edit;
  } else if (g_array_index(ids, int64_t, ids->len - 1) + 1 != span->id) {
    backlog->edit_has_gaps = true;
  }
  id_list_add(ids, span_last_id(span));
}

void edits_update(struct store *store, const struct span *span) {
  if (is_held_back(&store->backlog, span)) {
    store->backlog.span = *span;
    return;
  }
  add_edit(store, span,
           (struct edit){false, span->state, span->changed_us, span->due_us, span->owner,
                         span->attempts, span->crashes, span->flags});
}

void edits_remove(struct store *store, const struct span *span) {
  if (is_held_back(&store->backlog, span)) {
    store->backlog.span.count = 0;
  } else {
    add_edit(store, span, (struct edit){.removes = true});
  }
}
