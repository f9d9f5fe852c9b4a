#include "store/items.h"

#include <assert.h>

#include "store/causes.h"
#include "store/sql.h"

/* Up to so many removed items join a list, where more get statements of their own. */
#define FEW_ITEMS 16

static bool can_join(const struct span *span, const struct span *model, int64_t id) {
  return span->count > 0 && span->id + span->count == id && span->state == model->state &&
         span->priority == model->priority && span->due_us == model->due_us &&
         span->owner == model->owner && span->flags == model->flags &&
         span->batch == model->batch && span->stage == model->stage && span->unique_size == 0 &&
         model->unique_size == 0 && llabs(model->created_us - span->created_us) < SAME_MOMENT &&
         strcmp(span->queue, model->queue) == 0 && strcmp(span->key, model->key) == 0;
}

int64_t store_add_item(struct store *store, const struct span *model, struct bytes payload) {
  int64_t id = ids_take(store);
  struct span *span = &store->backlog.span;
  if (!can_join(span, model, id)) {
    edits_hold(store, model, true);
    span->id = span->place = id;
    span->changed_us = span->created_us;
    span->count = 0;
  }
  payloads_add(store, payload);
  span->count++;
  return id;
}

void store_cut_span(struct store *store, struct span *span, struct range part) {
  int64_t first = MAX(span->id, part.id);
  int64_t count = MIN(span->id + span->count, part.id + part.count) - first;
  assert(count > 0);
  if (count < span->count) edits_cut(store, span, (struct range){first, count});
}

static void count_span(struct store *store, const struct span *span, enum item_state state,
                       int64_t change) {
  counts_add(store, span->queue, state, change);
  if (state == ITEM_DEAD) store_count_cause(store, span, change);
}

void store_update_span(struct store *store, const struct span *span, enum item_state was) {
  edits_update(store, span);
  count_span(store, span, was, -span->count);
  count_span(store, span, span->state, span->count);
}

void store_update_standing(struct store *store, const struct span *span) {
  edits_write(store);
  sql_run(store,
          "UPDATE luajobs_items SET place = :place, unique_key = :unique_key"
          " WHERE last_id = :last_id",
          ARGUMENTS(INT(place, span->place),
                    BLOB(unique_key, bytes_or_none(span->unique_key, span->unique_size)),
                    INT(last_id, span_last_id(span))));
}

static void write_removed_range(struct store *store) {
  struct backlog *backlog = &store->backlog;
  if (backlog->removed.count == 0) return;
  if (backlog->removes_packed) payloads_collect_range(store, backlog->removed);
  notes_remove_range(store, backlog->removed);
  backlog->removed.count = 0;
}

static void write_removed_list(struct store *store) {
  struct backlog *backlog = &store->backlog;
  if (backlog->removed_ids->len == 0) return;
  if (backlog->removes_packed) payloads_collect_list(store, backlog->removed_ids);
  notes_remove_list(store, backlog->removed_ids);
  g_array_set_size(backlog->removed_ids, 0);
}

void removals_write(struct store *store) {
  write_removed_range(store);
  write_removed_list(store);
}

static void start_removed_range(struct store *store, int64_t id) {
  struct backlog *backlog = &store->backlog;
  struct range *removed = &backlog->removed;
  if (removed->count > FEW_ITEMS) write_removed_range(store);
  for (int64_t i = 0; i < removed->count; i++) id_list_add(backlog->removed_ids, removed->id + i);
  *removed = (struct range){id, 0};
  if (backlog->removed_ids->len >= LONGEST_ID_LIST) write_removed_list(store);
}

void store_remove_span(struct store *store, const struct span *span) {
  struct backlog *backlog = &store->backlog;
  edits_remove(store, span);
  count_span(store, span, span->state, -span->count);
  ids_spend(store, span_last_id(span));
  if (backlog->removed.id + backlog->removed.count != span->id)
    start_removed_range(store, span->id);
  backlog->removed.count += span->count;
  backlog->removes_packed |= span->payload_size == 0;
}
