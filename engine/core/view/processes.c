#include "core/view/processes.h"

GArray *view_processes(struct store *store) {
  GArray *owners = store_list_owners(store);
  for (guint i = owners->len; i-- > 0;) {
    if (!OWNER_AT(owners, i)->is_alive) g_array_remove_index(owners, i);
  }
  return owners;
}

bool view_process(struct store *store, int64_t id, struct owner *process) {
  return store_get_owner(store, id, process);
}

/* A process starts its items in order, so those beyond its slots are only claimed ahead. */
void view_running(struct store *store, int64_t process, struct selection *running) {
  store_select_owned(store, process, running);
  g_autoptr(GPtrArray) owned = g_ptr_array_copy(running->items, NULL, NULL);
  g_ptr_array_set_size(running->items, 0);
  g_autoptr(GArray) list = store_list_slots(store, process);
  for (guint n = 0; n < list->len; n++) {
    const struct slots *slots = &g_array_index(list, struct slots, n);
    int64_t left = slots->items;
    for (guint i = 0; i < owned->len && left > 0; i++) {
      if (!item_is_of(owned->pdata[i], slots->queue)) continue;
      g_ptr_array_add(running->items, owned->pdata[i]);
      left--;
    }
  }
}

GArray *view_locks(struct store *store) {
  return store_list_locks(store);
}

GArray *view_waiters(struct store *store, struct bytes name) {
  GArray *waiters = store_list_waiters(store, name);
  for (guint i = waiters->len; i-- > 0;) {
    int64_t owner = g_array_index(waiters, struct waiter_row, i).owner;
    if (!store_is_alive(store, owner)) g_array_remove_index(waiters, i);
  }
  return waiters;
}
