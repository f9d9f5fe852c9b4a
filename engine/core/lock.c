#include "core/lock.h"

#include "store/owners.h"

bool lock_find(struct store *store, struct bytes name, struct lock_row *row) {
  if (!store_get_lock(store, name, row)) return false;
  return row->expires_us != 0 ? row->expires_us > store_now_us(store)
                              : store_is_alive(store, row->owner);
}

static bool is_own(const struct lock_row *row, const struct lock_request *request) {
  return row->owner == request->owner && row->holder == request->holder;
}

static bool is_first_in_line(struct store *store, const struct lock_request *request) {
  for (struct waiter_row waiter = {0}; store_next_waiter(store, request->name, &waiter);) {
    if (waiter.ticket == request->ticket) return true;
    if (waiter.takes && store_is_alive(store, waiter.owner)) return false;
  }
  return true;
}

bool lock_can_grant(struct store *store, const struct lock_request *request) {
  struct lock_row row;
  if (lock_find(store, request->name, &row)) return request->takes && is_own(&row, request);
  return !request->takes || is_first_in_line(store, request);
}

int64_t lock_grant(struct store *store, const struct lock_request *request, bool *was_held) {
  int64_t now_us = store_now_us(store);
  struct lock_row row;
  *was_held = lock_find(store, request->name, &row) && is_own(&row, request);
  if (!*was_held) {
    row = (struct lock_row){request->owner, request->holder, request->item, store_new_token(store),
                            now_us};
  }
  row.expires_us = request->ttl_us != 0 ? now_us + request->ttl_us : 0;
  store_set_lock(store, request->name, &row);
  return row.token;
}

int64_t lock_join_line(struct store *store, const struct lock_request *request) {
  struct waiter_row waiter = {store_new_token(store), request->owner, request->takes,
                              request->item};
  store_add_waiter(store, request->name, &waiter);
  return waiter.ticket;
}

static void wake_line(struct store *store, struct bytes name) {
  if (store_next_waiter(store, name, &(struct waiter_row){0})) store_notify(store);
}

void lock_leave_line(struct store *store, struct bytes name, int64_t ticket) {
  store_remove_waiter(store, name, ticket);
  wake_line(store, name);
}

bool lock_extend(struct store *store, struct bytes name, int64_t token, int64_t ttl_us) {
  struct lock_row row;
  if (!lock_find(store, name, &row) || row.token != token) return false;
  if (row.expires_us == 0) return true;
  row.expires_us = store_now_us(store) + ttl_us;
  store_set_lock(store, name, &row);
  return true;
}

bool lock_release(struct store *store, struct bytes name, int64_t token) {
  struct lock_row row;
  if (!lock_find(store, name, &row) || (token != 0 && row.token != token)) return false;
  store_remove_lock(store, name);
  wake_line(store, name);
  return true;
}
