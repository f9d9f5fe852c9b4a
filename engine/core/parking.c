#include "core/parking.h"

#include "base/clock.h"
#include "core/children.h"
#include "core/item.h"
#include "core/message.h"
#include "core/order.h"
#include "core/signals.h"
#include "store/limits.h"
#include "store/locks.h"
#include "store/notes.h"

const char *const parking_kind_names[] = {"sleep", "signal", "children", "limit", NULL};

struct parking parking_of(const struct item *item) {
  struct bytes rest = item->parking;
  struct parking parking = {(enum parking_kind)(message_take_number(&rest) & 3)};
  parking.note = message_take_bytes(&rest);
  parking.subject = message_take_bytes(&rest);
  parking.number = message_take_number(&rest);
  parking.since_us = message_take_number(&rest);
  parking.due_us = message_take_number(&rest);
  parking.count = message_take_number(&rest);
  parking.per_us = message_take_number(&rest);
  parking.ticket = message_take_number(&rest);
  parking.left = message_take_number(&rest);
  parking.children = message_take_bytes(&rest);
  return parking;
}

void parking_set(struct selection *selection, struct item *item, const struct parking *parking) {
  g_autoptr(GString) message = g_string_sized_new(200);
  message_add_number(message, parking->kind);
  message_add_bytes(message, parking->note);
  message_add_bytes(message, parking->subject);
  const int64_t numbers[] = {parking->number, parking->since_us, parking->due_us, parking->count,
                             parking->per_us, parking->ticket,   parking->left};
  for (size_t i = 0; i < G_N_ELEMENTS(numbers); i++) {
    message_add_number(message, (uint64_t)numbers[i]);
  }
  message_add_bytes(message, parking->children);
  item->parking = selection_copy(selection, bytes_in_string(message));
  item->is_changed = true;
}

void parking_add_names(struct bytes subject, GArray *names) {
  for (size_t start = 0; start < subject.size;) {
    const char *end = memchr(subject.data + start, '\n', subject.size - start);
    struct bytes name = {subject.data + start,
                         (end != NULL ? (size_t)(end - subject.data) : subject.size) - start};
    g_array_append_val(names, name);
    start += name.size + 1;
  }
}

/* Replaces `names` with those of the lines in which the item stands. */
static void list_lines(const struct parking *parking, GArray *names) {
  g_array_set_size(names, 0);
  if (parking->kind == PARKED_FOR_SIGNAL || parking->kind == PARKED_FOR_PERMIT) {
    parking_add_names(parking->subject, names);
  }
}

struct bytes parking_write_answer(GString *note, const struct parking *parking, bool is_over,
                                  struct bytes name, struct bytes data) {
  message_start(note, name.data != NULL ? 7 : 5);
  message_add_number(note, (uint64_t)parking->number);
  message_add_number(note, (uint64_t)parking->since_us);
  message_add_number(note, (uint64_t)parking->due_us);
  message_add_number(note, (uint64_t)parking->count);
  message_add_number(note, is_over);
  if (name.data != NULL) {
    message_add_bytes(note, name);
    message_add_bytes(note, data);
  }
  return bytes_in_string(note);
}

void parking_wake(struct selection *selection, struct item *item, const struct parking *parking,
                  struct bytes name, struct bytes data) {
  g_autoptr(GString) note = g_string_sized_new(200);
  item->answer = selection_copy(selection, parking_write_answer(note, parking, true, name, data));
  item_move(item, ITEM_READY, 0);
}

struct park_request *park_request_new(void) {
  struct park_request *request = g_atomic_rc_box_new0(struct park_request);
  request->bytes = g_string_chunk_new(256);
  return request;
}

static void clear_request(void *pointer) {
  struct park_request *request = pointer;
  g_clear_pointer(&request->children, g_array_unref);
  g_string_chunk_free(request->bytes);
}

void park_request_unref(struct park_request *request) {
  g_atomic_rc_box_release_full(request, clear_request);
}

struct bytes park_request_copy(struct park_request *request, struct bytes bytes) {
  return bytes_keep(request->bytes, bytes);
}

void parking_begin(struct store *store, struct selection *selection, const GArray *parked) {
  const struct parked_item *all = (const struct parked_item *)parked->data;
  g_autoptr(GArray) names = g_array_new(false, false, sizeof(struct bytes));
  int64_t tickets = 0;
  for (guint i = 0; i < parked->len; i++) {
    list_lines(&all[i].request->parking, names);
    tickets += names->len;
  }
  int64_t next_ticket = tickets > 0 ? store_new_tokens(store, tickets) : 0;

  g_autoptr(GArray) entries = g_array_new(false, false, sizeof(struct line_entry));
  g_autoptr(GArray) signals = g_array_new(false, false, sizeof(struct bytes));
  g_autoptr(GArray) limits = g_array_new(false, false, sizeof(struct limit_row));
  for (guint i = 0; i < parked->len; i++) {
    struct item *item = all[i].item;
    struct parking parking = all[i].request->parking;
    list_lines(&parking, names);
    /* An item whose permit lapsed before its job could use it brings its old ticket. */
    if (parking.ticket == 0 && names->len > 0) parking.ticket = next_ticket;
    next_ticket += names->len;
    for (guint n = 0; n < names->len; n++) {
      struct line_entry entry = {parking.ticket + n, item->id,
                                 g_array_index(names, struct bytes, n)};
      g_array_append_val(entries, entry);
    }
    if (parking.kind == PARKED_FOR_SIGNAL) g_array_append_vals(signals, names->data, names->len);
    if (parking.kind == PARKED_FOR_PERMIT) {
      struct limit_row limit = {parking.subject, parking.count, parking.per_us};
      g_array_append_val(limits, limit);
    }
    parking_set(selection, item, &parking);
    item_move(item, ITEM_PARKED, parking.due_us != 0 ? parking.due_us : NEVER);
    item->flags |= FLAG_HAS_PARKED | (parking.kind == PARKED_FOR_PERMIT ? FLAG_AWAITS_PERMIT : 0);
    item->owner = 0; /* A claim by hand ends here too. */
  }
  store_join_lines(store, entries);
  signals_expect(store, signals);
  store_open_limit_lines(store, limits);
  children_push(store, selection, parked);
  store_notify(store); /* Others must learn of its time. */
}

/* Ends the waits of items that are no longer parked. */
static void end_waits(struct store *store, struct selection *selection, const GPtrArray *items) {
  g_autoptr(GArray) names = g_array_new(false, false, sizeof(struct bytes));
  g_autoptr(GArray) tickets = id_list_new();
  g_autoptr(GArray) orphans = g_array_new(false, false, sizeof(struct range));
  g_autoptr(GString) text = g_string_new(NULL);
  for (guint i = 0; i < items->len; i++) {
    struct item *item = items->pdata[i];
    struct parking parking = parking_of(item);
    item->parking = (struct bytes){0};
    list_lines(&parking, names);
    id_list_add_range(tickets, (struct range){parking.ticket, names->len});
    if (parking.left > 0) children_add_ranges(&parking, orphans);
    if (item->state == ITEM_GONE) continue;

    /* With no answer, either its time has come, or its batch has stopped and may yet go on. */
    struct note note = {item->id, parking.note, item->answer};
    if (note.value.data == NULL) {
      note.value =
          selection_copy(selection, parking_write_answer(text, &parking, item->state == ITEM_READY,
                                                         (struct bytes){0}, (struct bytes){0}));
    }
    store_set_note(store, note.item, note.name, note.value);
    item->flags |= FLAG_HAS_NOTES;
  }
  store_leave_lines(store, tickets);
  store_add_orphans(store, orphans);
}

void parking_save(struct store *store, struct selection *selection) {
  guint first = 0;
  int64_t concerned = FLAG_HAS_PARKED | FLAG_IS_AWAITED;
  while (first < selection->items->len && !(SELECTED(selection, first)->flags & concerned)) first++;
  if (first == selection->items->len) {
    order_save(store, selection);
    return;
  }

  g_autoptr(GPtrArray) unparked = g_ptr_array_new();
  g_autoptr(GPtrArray) children = g_ptr_array_new();
  g_autoptr(GArray) retried = id_list_new();
  for (guint i = first; i < selection->items->len; i++) {
    struct item *item = SELECTED(selection, i);
    if (item->state == item->stored_state || !(item->flags & concerned)) continue;
    if (item->stored_state == ITEM_PARKED) g_ptr_array_add(unparked, item);
    bool had_failed = item->stored_state == ITEM_DEAD || item->stored_state == ITEM_DISMISSED;
    if (had_failed && item_is_in(item, STATE(READY) | STATE(HELD))) id_list_add(retried, item->id);
    if ((item->flags & FLAG_IS_AWAITED) && !item_is_in(item, LIVE_STATES)) {
      item->flags &= ~FLAG_IS_AWAITED;
      g_ptr_array_add(children, item);
    }
  }
  end_waits(store, selection, unparked);
  store_remove_notes_starting(store, retried, FAILURE_NOTES);
  order_save(store, selection);
  children_report(store, children);
}
