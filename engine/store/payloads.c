/* payloads.c: payloads of consecutive items share a row, a pack, in which each follows its size
 * as four big-endian bytes. A pack is removed when none of its items is left. */
#include <inttypes.h>

#include "store/sql.h"

/* Fills one page of SQLite. It is also the most that a lone survivor keeps from being freed. */
#define PACK_SIZE 4000
#define TINY_PACK_SIZE 1000
#define PREFIX_SIZE 4

static void append_payload(GString *pack, struct bytes payload) {
  guint32 size = GUINT32_TO_BE((guint32)payload.size);
  g_string_append_len(pack, (const char *)&size, PREFIX_SIZE);
  g_string_append_len(pack, payload.data, (gssize)payload.size);
}

/* Takes the first payload off `rest`. Its data is NULL if the pack is damaged. */
static struct bytes next_payload(struct bytes *rest) {
  guint32 size;
  if (rest->size < PREFIX_SIZE) return (struct bytes){0};
  memcpy(&size, rest->data, PREFIX_SIZE);
  struct bytes payload = {rest->data + PREFIX_SIZE, GUINT32_FROM_BE(size)};
  if (payload.size > rest->size - PREFIX_SIZE) return (struct bytes){0};
  *rest = (struct bytes){payload.data + payload.size, rest->size - PREFIX_SIZE - payload.size};
  return payload;
}

void payloads_write(struct store *store) {
  struct backlog *backlog = &store->backlog;
  if (backlog->pack_ids.count == 0) return;
  struct bytes data = {backlog->pack->str, backlog->pack->len};
  sql_run(store, "INSERT INTO luajobs_payloads VALUES (:id, :count, :data)",
          ARGUMENTS(INT(id, backlog->pack_ids.id), INT(count, backlog->pack_ids.count),
                    BLOB(data, data)));
  backlog->pack_ids.count = 0;
  g_string_truncate(backlog->pack, 0);
}

void payloads_add(struct store *store, int64_t id, struct bytes payload) {
  struct backlog *backlog = &store->backlog;
  struct range *ids = &backlog->pack_ids;
  if (ids->id + ids->count != id || backlog->pack->len + PREFIX_SIZE + payload.size > PACK_SIZE) {
    payloads_write(store);
  }
  if (ids->count++ == 0) ids->id = id;
  append_payload(backlog->pack, payload);
  if (backlog->pack->len > PACK_SIZE) payloads_write(store); /* too large to copy for a savepoint */
}

#define GAP_START \
  "coalesce((SELECT id + count FROM luajobs_items WHERE id < :id ORDER BY id DESC LIMIT 1), 0)"
#define GAP_END \
  "coalesce((SELECT min(id) FROM luajobs_items WHERE id >= :stop), 9223372036854775807)"

/* Drops the packs of the range that lie wholly in the gap between its living neighbours. It is one
 * statement, since on PostgreSQL an application's push may commit into that gap at any time. */
void payloads_collect(struct store *store, struct range removed) {
  payloads_write(store);
  sql_run(store,
          "DELETE FROM luajobs_payloads"
          " WHERE id >= (SELECT max(id) FROM luajobs_payloads WHERE id <= :id) AND id < :stop"
          "   AND id + 0 >= " GAP_START " AND id + count <= " GAP_END,
          ARGUMENTS(INT(id, removed.id), INT(stop, removed.id + removed.count)));
}

static bool holds(struct range ids, int64_t id) {
  return id >= ids.id && id < ids.id + ids.count;
}

static void report_damage(struct store *store, int64_t id) {
  struct error err;
  error_set(&err, ERROR_STORE, "the store is damaged: item %" PRId64 " has no payload", id);
  store_poison(store, &err);
}

/* Items that were pushed one at a time have a pack each. Laid end to end, those read as one. */
static bool read_tiny_packs(struct store *store, int64_t id) {
  g_auto(Rows) rows = sql_select(store,
                                 "SELECT id, count, CASE WHEN length(data) <= :size THEN data END"
                                 " FROM luajobs_payloads WHERE id >= :id ORDER BY id LIMIT 64",
                                 ARGUMENTS(INT(size, TINY_PACK_SIZE), INT(id, id)));
  struct range *ids = &store->read_ids;
  *ids = (struct range){id, 0};
  g_string_truncate(store->read_pack, 0);
  while (rows_next(&rows) && rows_int(&rows, 0) == ids->id + ids->count) {
    struct bytes data = rows_bytes(&rows, 2);
    if (data.data == NULL) break;
    g_string_append_len(store->read_pack, data.data, (gssize)data.size);
    ids->count += rows_int(&rows, 1);
  }
  return ids->count > 0;
}

/* Makes the pack that holds the item the store's read_pack. */
static bool read_pack(struct store *store, int64_t id) {
  if (holds(store->read_ids, id)) return true;
  payloads_write(store);
  bool follows = store->read_ids.count > 0 && id == store->read_ids.id + store->read_ids.count;
  if (follows && store->read_tiny_packs && read_tiny_packs(store, id)) return true;
  g_auto(Rows) rows = sql_select(store,
                                 "SELECT id, count, data FROM luajobs_payloads WHERE id <= :id"
                                 " ORDER BY id DESC LIMIT 1",
                                 ARGUMENTS(INT(id, id)));
  if (!rows_next(&rows)) return false;
  store->read_ids = (struct range){rows_int(&rows, 0), rows_int(&rows, 1)};
  struct bytes data = rows_bytes(&rows, 2);
  g_string_append_len(g_string_truncate(store->read_pack, 0), data.data, (gssize)data.size);
  store->read_tiny_packs = data.size <= TINY_PACK_SIZE;
  return holds(store->read_ids, id);
}

struct visiting {
  int64_t next;
  int64_t stop;
  bool (*visit)(void *context, int64_t id, struct bytes payload);
  void *context;
};

/* False if the pack is damaged. */
static bool visit_pack(struct visiting *visiting, struct range ids, struct bytes rest) {
  for (int64_t skipped = ids.id; skipped < visiting->next; skipped++) next_payload(&rest);
  while (visiting->next < visiting->stop && holds(ids, visiting->next)) {
    struct bytes payload = next_payload(&rest);
    if (payload.data == NULL) return false;
    if (!visiting->visit(visiting->context, visiting->next++, payload))
      visiting->stop = visiting->next;
  }
  return true;
}

/* Many to a statement. A large one ends the run, so that little is fetched in vain. */
static void visit_small_packs(struct store *store, struct visiting *visiting) {
  payloads_write(store);
  g_auto(Rows) rows = sql_select(
      store,
      "SELECT id, count, CASE WHEN length(data) <= :size THEN data END"
      " FROM luajobs_payloads WHERE id >= :id AND id < :stop"
      " ORDER BY id LIMIT 256",
      ARGUMENTS(INT(size, PACK_SIZE), INT(id, visiting->next), INT(stop, visiting->stop)));
  while (visiting->next < visiting->stop && rows_next(&rows) &&
         rows_int(&rows, 0) == visiting->next) {
    struct range ids = {visiting->next, rows_int(&rows, 1)};
    if (!visit_pack(visiting, ids, rows_bytes(&rows, 2))) return;
  }
}

int64_t store_each_payload(struct store *store, struct range ids,
                           bool (*visit)(void *context, int64_t id, struct bytes payload),
                           void *context) {
  struct visiting visiting = {ids.id, ids.id + ids.count, visit, context};
  while (visiting.next < visiting.stop) {
    const GString *pack = store->read_pack;
    if (!read_pack(store, visiting.next) ||
        !visit_pack(&visiting, store->read_ids, (struct bytes){pack->str, pack->len})) {
      report_damage(store, visiting.next);
      break;
    }
    bool has_many_more = visiting.stop - visiting.next > store->read_ids.count;
    if (has_many_more && pack->len <= PACK_SIZE) visit_small_packs(store, &visiting);
  }
  return visiting.next - ids.id;
}

static bool remember(void *context, int64_t id, struct bytes payload) {
  *(struct bytes *)context = payload;
  return false;
}

struct bytes store_payload(struct store *store, int64_t id) {
  struct bytes payload = {0};
  store_each_payload(store, (struct range){id, 1}, remember, &payload);
  return payload;
}

void store_replace_payload(struct store *store, int64_t id, struct bytes payload) {
  store->read_ids.count = 0; /* so that its own pack is read, and no other */
  struct bytes old = store_payload(store, id);
  if (old.data == NULL || bytes_equal(old, payload)) return;
  const GString *pack = store->read_pack;
  const char *after = old.data + old.size;
  g_autoptr(GString) changed = g_string_new_len(pack->str, old.data - PREFIX_SIZE - pack->str);
  append_payload(changed, payload);
  g_string_append_len(changed, after, pack->str + pack->len - after);
  struct bytes data = {changed->str, changed->len};
  sql_run(store, "UPDATE luajobs_payloads SET data = :data WHERE id = :id",
          ARGUMENTS(BLOB(data, data), INT(id, store->read_ids.id)));
  store->read_ids.count = 0;
}
