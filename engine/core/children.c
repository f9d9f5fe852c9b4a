#include "core/children.h"

#include <inttypes.h>

#include "core/message.h"
#include "core/push.h"
#include "core/receipt.h"
#include "store/lines.h"
#include "store/notes.h"
#include "store/queues.h"

/* A note takes no further answer once it has so many bytes. */
#define LARGE_NOTE (1 << 20)

void children_push(struct store *store, struct selection *selection, const GArray *parked) {
  const struct parked_item *all = (const struct parked_item *)parked->data;
  g_autoptr(GArray) children = g_array_new(false, false, sizeof(struct item));
  for (guint i = 0; i < parked->len; i++) {
    const GArray *own = all[i].request->children;
    if (own != NULL) g_array_append_vals(children, own->data, own->len);
  }
  if (children->len == 0) return;
  struct item *child = (struct item *)children->data;
  push_items(store, child, children->len);

  g_autoptr(GString) ids = g_string_new(NULL);
  for (guint i = 0; i < parked->len; i++) {
    if (all[i].request->children == NULL) continue;
    struct parking parking = parking_of(all[i].item);
    parking.left = all[i].request->children->len;
    g_string_truncate(ids, 0);
    for (const struct item *stop = child + parking.left; child < stop;) {
      const struct item *first = child++;
      while (child < stop && child->id == child[-1].id + 1) child++;
      message_add_number(ids, (uint64_t)first->id);
      message_add_number(ids, (uint64_t)(child - first));
    }
    parking.children = bytes_in_string(ids);
    parking_set(selection, all[i].item, &parking);
  }
}

static bool take_range(struct bytes *rest, struct range *range) {
  range->id = message_take_number(rest);
  range->count = message_take_number(rest);
  return range->count > 0;
}

void children_add_ranges(const struct parking *parking, GArray *ranges) {
  struct bytes rest = parking->children;
  for (struct range range; take_range(&rest, &range);) g_array_append_val(ranges, range);
}

static bool waits_for(const struct parking *parking, int64_t id) {
  struct bytes rest = parking->children;
  for (struct range range; take_range(&rest, &range);) {
    if (id >= range.id && id - range.id < range.count) return true;
  }
  return false;
}

static bool has_failed(const struct item *child) {
  return child->state == ITEM_DEAD || child->answer.data == NULL;
}

static int compare_for_reporting(const void *first, const void *second) {
  const struct item *a = *(struct item *const *)first, *b = *(struct item *const *)second;
  if (a->parent != b->parent) return a->parent < b->parent ? -1 : 1;
  return has_failed(a) - has_failed(b);
}

/* Makes a note of some children of one parent, which have all failed or all succeeded. */
static struct note note_answers(struct selection *memory, const struct parking *parking,
                                struct item *const *children, size_t count) {
  g_autoptr(GString) text = g_string_new(has_failed(children[0]) ? FAILURE_NOTES : "");
  g_string_append_len(text, parking->note.data, (gssize)parking->note.size);
  g_string_append_printf(text, "\n%" PRId64, children[0]->id);
  struct note note = {children[0]->parent, selection_copy(memory, bytes_in_string(text))};
  message_start(text, 2 * count);
  for (size_t i = 0; i < count; i++) {
    char cancelled[64];
    struct bytes answer = children[i]->answer;
    if (answer.data == NULL) {
      g_snprintf(cancelled, sizeof cancelled, "item %" PRId64 " was cancelled", children[i]->id);
      answer = bytes_of(cancelled);
    }
    message_add_number(text, (uint64_t)children[i]->position);
    message_add_bytes(text, answer);
  }
  note.value = selection_copy(memory, bytes_in_string(text));
  return note;
}

void children_report(struct store *store, GPtrArray *children) {
  if (children->len == 0) return;
  g_ptr_array_sort(children, compare_for_reporting);
  struct item **all = (struct item **)children->pdata;
  g_autoptr(GArray) ids = id_list_new();
  for (guint i = 0; i < children->len; i++) {
    if (i == 0 || all[i]->parent != all[i - 1]->parent) id_list_add(ids, all[i]->parent);
  }
  g_autoptr(Selection) parents = selection_new();
  store_select_ids(store, ids, 0, parents);

  for (guint first = 0, stop = 1; first < children->len; first = stop++) {
    struct item *parent = selection_find(parents, all[first]->parent);
    if (parent == NULL || parent->state != ITEM_PARKED) continue;
    struct parking parking = parking_of(parent);
    if (!waits_for(&parking, all[first]->id)) continue;
    for (size_t size = all[first]->answer.size;
         stop < children->len && size < LARGE_NOTE &&
         compare_for_reporting(&all[first], &all[stop]) == 0 && waits_for(&parking, all[stop]->id);
         stop++) {
      size += all[stop]->answer.size;
    }
    struct note note = note_answers(parents, &parking, all + first, stop - first);
    store_set_note(store, note.item, note.name, note.value);
    parent->flags |= FLAG_HAS_NOTES;
    parking.left -= stop - first;
    parking_set(parents, parent, &parking);
    if (parking.left == 0) item_move(parent, ITEM_READY, 0);
  }
  items_save(store, parents);
}

void children_cancel_orphans(struct store *store) {
  g_autoptr(GArray) ids = id_list_new();
  store_take_orphans(store, ids);
  if (ids->len > 0) receipts_apply_all(store);
  g_autoptr(Selection) found = selection_new();
  if (!store_select_ids(store, ids, 0, found)) return;
  for (guint i = 0; i < found->items->len; i++) {
    struct item *child = SELECTED(found, i);
    if (!(child->flags & FLAG_IS_AWAITED)) continue;
    child->flags &= ~FLAG_IS_AWAITED;
    item_dismiss(store, child, "its parent no longer waits for it");
  }
  items_save(store, found);
}

void children_select(struct store *store, const struct parking *parking, guint limit,
                     struct selection *found) {
  g_autoptr(GArray) ids = id_list_new();
  struct bytes rest = parking->children;
  for (struct range range; take_range(&rest, &range);) id_list_add_range(ids, range);
  store_select_ids(store, ids, 0, found);
  guint count = 0;
  for (guint i = 0; i < found->items->len && count < limit; i++) {
    struct item *child = SELECTED(found, i);
    if (child->flags & FLAG_IS_AWAITED) found->items->pdata[count++] = child;
  }
  g_ptr_array_set_size(found->items, (int)count);
}

int64_t children_find_ahead(struct store *store, int64_t parent, const char *queue,
                            struct bytes key, unsigned pushed_order) {
  struct queue_row row = {.arrangement.order = pushed_order};
  if (!(pushed_order & ORDER_DECLARED)) store_get_arrangements(store, &queue, 1, &row);
  if (!(row.arrangement.order & ORDER_BY_KEY)) return 0;
  g_autoptr(Selection) found = selection_new();
  for (const struct item *item; parent != 0 && (item = store_select_id(store, parent, found));) {
    if (item_is_of(item, queue) && bytes_compare(item->key, key) == 0) return item->id;
    parent = item->flags & FLAG_IS_AWAITED ? item->parent : 0;
  }
  return 0;
}
