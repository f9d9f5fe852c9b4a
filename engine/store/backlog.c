#include "store/sql.h"

void backlog_init(struct backlog *backlog) {
  *backlog = (struct backlog){.edited_ids = id_list_new(),
                              .removed_ids = id_list_new(),
                              .pack = g_string_new(NULL),
                              .counts = g_array_new(false, true, sizeof(struct count_changes)),
                              .deaths = g_array_new(false, false, sizeof(struct death)),
                              .batches = g_array_new(false, false, sizeof(struct batch_row))};
}

static GArray *copy_array(GArray *to, const GArray *from) {
  if (to->len + from->len == 0) return to;
  return g_array_append_vals(g_array_set_size(to, 0), from->data, from->len);
}

void backlog_copy(struct backlog *to, const struct backlog *from) {
  GArray *edited_ids = copy_array(to->edited_ids, from->edited_ids);
  GArray *removed_ids = copy_array(to->removed_ids, from->removed_ids);
  GArray *counts = copy_array(to->counts, from->counts);
  GArray *deaths = copy_array(to->deaths, from->deaths);
  GArray *batches = copy_array(to->batches, from->batches);
  GString *pack = g_string_truncate(to->pack, 0);
  *to = *from;
  to->edited_ids = edited_ids;
  to->removed_ids = removed_ids;
  to->counts = counts;
  to->deaths = deaths;
  to->batches = batches;
  to->pack = g_string_append_len(pack, from->pack->str, (gssize)from->pack->len);
}

void backlog_destroy(struct backlog *backlog) {
  g_array_unref(backlog->batches);
  g_array_unref(backlog->deaths);
  g_array_unref(backlog->counts);
  g_string_free(backlog->pack, true);
  g_array_unref(backlog->removed_ids);
  g_array_unref(backlog->edited_ids);
}

void backlog_write(struct store *store) {
  edits_write(store);
  payloads_write(store);
  removals_write(store);
  counts_write(store);
  causes_write(store);
  batches_write(store);
  ids_write(store);
}

void backlog_forget(struct backlog *backlog) {
  *backlog = (struct backlog){.edited_ids = g_array_set_size(backlog->edited_ids, 0),
                              .removed_ids = g_array_set_size(backlog->removed_ids, 0),
                              .pack = g_string_truncate(backlog->pack, 0),
                              .counts = g_array_set_size(backlog->counts, 0),
                              .deaths = g_array_set_size(backlog->deaths, 0),
                              .batches = g_array_set_size(backlog->batches, 0)};
}
