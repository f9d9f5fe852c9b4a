#include "core/signals.h"

#include "core/item.h"
#include "core/line.h"
#include "store/notes.h"
#include "store/signals.h"

void signal_send(struct store *store, struct bytes name, struct bytes data, int64_t keep_us) {
  int64_t now_us = store_now_us(store);
  store_add_signal(store, &(struct signal_row){0, now_us, now_us + keep_us, name, data});
}

int64_t signals_deliver(struct store *store) {
  int64_t until_us = store_now_us(store);
  g_autoptr(GStringChunk) memory = g_string_chunk_new(4096);
  g_autoptr(GArray) signals = g_array_new(false, false, sizeof(struct signal_row));
  bool has_more = store_new_signals(store, signals, memory);
  if (signals->len == 0) return until_us;
  const struct signal_row *all = (const struct signal_row *)signals->data;
  if (has_more) until_us = MIN(until_us, all[signals->len - 1].sent_us - 1);

  g_autoptr(Lines) lines = lines_new();
  for (guint i = 0; i < signals->len; i++) lines_want(lines, all[i].name, 1);
  struct selection *receivers = lines_read(lines, store);
  g_autoptr(GArray) taken = id_list_new();
  g_autoptr(GArray) kept = id_list_new();
  for (const struct signal_row *signal = all; signal < all + signals->len; signal++) {
    struct item *item;
    while ((item = lines_first(lines, signal->name)) != NULL && item->due_us < signal->sent_us) {
      lines_pass(lines, signal->name);
    }
    if (item == NULL && lines_have_unread(lines, signal->name)) {
      /* The next increment reads on, once those that were passed have left the line. */
      until_us = MIN(until_us, signal->sent_us - 1);
      break;
    }
    struct parking parking = item != NULL ? parking_of(item) : (struct parking){0};
    bool is_taken = item != NULL && parking.since_us <= signal->expires_us;
    if (is_taken) parking_wake(receivers, item, &parking, signal->name, signal->data);
    id_list_add(is_taken ? taken : kept, signal->id);
  }
  store_remove_signals(store, taken);
  store_keep_signals(store, kept);
  items_save(store, receivers);
  return until_us;
}

void signals_expect(struct store *store, GArray *names) {
  if (names->len == 0) return;
  g_autoptr(Lines) lines = lines_new();
  for (guint i = 0; i < names->len; i++) {
    lines_want(lines, g_array_index(names, struct bytes, i), 1);
  }
  store_renew_signals(store, lines_wanted(lines));
}

static bool find_kept(struct store *store, struct bytes subject, struct signal_row *signal,
                      GStringChunk *memory) {
  g_autoptr(GArray) names = g_array_new(false, false, sizeof(struct bytes));
  parking_add_names(subject, names);
  return store_first_kept_signal(store, names, signal, memory);
}

bool signal_is_kept(struct store *store, struct bytes names) {
  return find_kept(store, names, NULL, NULL);
}

bool signal_take(struct store *store, int64_t item, const struct parking *parking, GString *note) {
  signals_deliver(store);
  g_autoptr(GStringChunk) memory = g_string_chunk_new(256);
  struct signal_row signal;
  if (!find_kept(store, parking->subject, &signal, memory)) return false;
  if (parking->due_us != 0 && parking->due_us < signal.sent_us) return false;
  g_autoptr(GArray) ids = id_list_new();
  id_list_add(ids, signal.id);
  store_remove_signals(store, ids);
  store_set_note(store, item, parking->note,
                 parking_write_answer(note, parking, true, signal.name, signal.data));
  return true;
}
