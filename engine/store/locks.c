#include "store/locks.h"

#include "base/clock.h"
#include "store/sql.h"

int64_t store_new_token(struct store *store) {
  return sql_count(store, "token", 1);
}

bool store_get_lock(struct store *store, struct bytes name, struct lock_row *row) {
  g_auto(Rows) rows = sql_select(
      store,
      "SELECT owner, holder, item, token, taken, expires FROM luajobs_locks WHERE name = :name",
      ARGUMENTS(BLOB(name, name)));
  if (!rows_next(&rows)) return false;
  *row = (struct lock_row){rows_int(&rows, 0), rows_int(&rows, 1), rows_int(&rows, 2),
                           rows_int(&rows, 3), rows_int(&rows, 4), rows_int(&rows, 5)};
  return true;
}

void store_set_lock(struct store *store, struct bytes name, const struct lock_row *row) {
  sql_run(store,
          "INSERT INTO luajobs_locks"
          " VALUES (:name, :owner, :holder, :item, :token, :taken, :expires)"
          " ON CONFLICT (name) DO UPDATE SET"
          "   owner = :owner, holder = :holder, item = :item, token = :token, taken = :taken,"
          "   expires = :expires",
          ARGUMENTS(BLOB(name, name), INT(owner, row->owner), INT(holder, row->holder),
                    INT(item, row->item), INT(token, row->token), INT(taken, row->taken_us),
                    INT(expires, row->expires_us)));
}

void store_remove_lock(struct store *store, struct bytes name) {
  sql_run(store, "DELETE FROM luajobs_locks WHERE name = :name", ARGUMENTS(BLOB(name, name)));
}

bool store_next_lock(struct store *store, GString *name) {
  struct bytes after = {name->str, name->len};
  if (!sql_bytes(store, "SELECT name FROM luajobs_locks WHERE name > :name ORDER BY name LIMIT 1",
                 ARGUMENTS(BLOB(name, after)), name)) {
    return false;
  }
  g_string_erase(name, 0, (gssize)after.size);
  return true;
}

void store_remove_locks_of(struct store *store, int64_t owner) {
  sql_run(store, "DELETE FROM luajobs_locks WHERE owner = :owner AND expires = 0",
          ARGUMENTS(INT(owner, owner)));
  sql_run(store, "DELETE FROM luajobs_waiters WHERE owner = :owner", ARGUMENTS(INT(owner, owner)));
}

void store_remove_expired_locks(struct store *store) {
  sql_run(store, "DELETE FROM luajobs_locks WHERE expires > 0 AND expires <= :now",
          ARGUMENTS(INT(now, store_now_us(store))));
}

void store_add_waiter(struct store *store, struct bytes name, const struct waiter_row *row) {
  sql_run(store, "INSERT INTO luajobs_waiters VALUES (:name, :ticket, :owner, :takes, :item)",
          ARGUMENTS(BLOB(name, name), INT(ticket, row->ticket), INT(owner, row->owner),
                    INT(takes, row->takes), INT(item, row->item)));
}

void store_remove_waiter(struct store *store, struct bytes name, int64_t ticket) {
  sql_run(store, "DELETE FROM luajobs_waiters WHERE name = :name AND ticket = :ticket",
          ARGUMENTS(BLOB(name, name), INT(ticket, ticket)));
}

bool store_next_waiter(struct store *store, struct bytes name, struct waiter_row *row) {
  g_auto(Rows) rows = sql_select(store,
                                 "SELECT ticket, owner, takes, item FROM luajobs_waiters"
                                 " WHERE name = :name AND ticket > :ticket ORDER BY ticket LIMIT 1",
                                 ARGUMENTS(BLOB(name, name), INT(ticket, row->ticket)));
  if (!rows_next(&rows)) return false;
  *row = (struct waiter_row){rows_int(&rows, 0), rows_int(&rows, 1), rows_int(&rows, 2) != 0,
                             rows_int(&rows, 3)};
  return true;
}
