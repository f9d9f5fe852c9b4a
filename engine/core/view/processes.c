#include "core/view/processes.h"

bool view_next_process(struct store *store, struct owner *process) {
  while (store_next_owner(store, process->id, process)) {
    if (store_is_alive(store, process->id)) return true;
  }
  return false;
}

bool view_process(struct store *store, int64_t id, struct owner *process) {
  return store_get_owner(store, id, process);
}

/* A process starts its items in order, so those beyond its slots are only claimed ahead. */
void view_running(struct store *store, int64_t process, struct selection *running) {
  store_select_owned(store, process, running);
  g_autoptr(GPtrArray) owned = g_ptr_array_copy(running->items, NULL, NULL);
  g_ptr_array_set_size(running->items, 0);
  char queue[NAME_SIZE] = "";
  for (int64_t left; store_next_slots(store, process, queue, &left);) {
    for (guint i = 0; i < owned->len && left > 0; i++) {
      if (!item_is_of(owned->pdata[i], queue)) continue;
      g_ptr_array_add(running->items, owned->pdata[i]);
      left--;
    }
  }
}

bool view_next_lock(struct store *store, GString *name) {
  return store_next_lock(store, name);
}

bool view_next_waiter(struct store *store, struct bytes name, struct waiter_row *waiter) {
  while (store_next_waiter(store, name, waiter)) {
    if (store_is_alive(store, waiter->owner)) return true;
  }
  return false;
}
