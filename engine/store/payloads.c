/* payloads.c: payloads of consecutive items share a row, a pack, in which each follows its size
 * as four big-endian bytes. A pack is removed when none of its items is left. An item that was
 * pushed alone needs none, unless its payload is long. */
#include <inttypes.h>

#include "store/sql.h"

/* Fills one page of SQLite. It is also the most that a lone survivor keeps from being freed. */
#define PACK_SIZE 4000
#define PREFIX_SIZE 4
#define LARGE_BUFFER (1 << 20)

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

void payloads_free_large_buffers(struct store *store) {
  GString **buffers[] = {&store->backlog.pack, &store->read_pack};
  for (size_t i = 0; i < G_N_ELEMENTS(buffers); i++) {
    if ((*buffers[i])->allocated_len <= LARGE_BUFFER) continue;
    g_string_free(*buffers[i], true);
    *buffers[i] = g_string_new(NULL);
  }
}

static void add_to_pack(struct store *store, int64_t id, struct bytes payload) {
  struct backlog *backlog = &store->backlog;
  struct range *ids = &backlog->pack_ids;
  if (ids->id + ids->count != id || backlog->pack->len + PREFIX_SIZE + payload.size > PACK_SIZE) {
    payloads_write(store);
  }
  if (ids->count++ == 0) ids->id = id;
  append_payload(backlog->pack, payload);
  if (backlog->pack->len > PACK_SIZE) payloads_write(store); /* too large to copy for a savepoint */
}

static struct bytes own_payload(const struct span *span) {
  return bytes_or_none(span->payload, span->payload_size);
}

/* False if it does not fit, and then the span has none of its own. */
static bool set_own_payload(struct span *span, struct bytes payload) {
  span->payload_size = payload.size <= OWN_PAYLOAD_SIZE ? payload.size : 0;
  if (span->payload_size > 0) memcpy(span->payload, payload.data, payload.size);
  return span->payload_size > 0;
}

void payloads_add(struct store *store, struct bytes payload) {
  struct span *span = &store->backlog.span;
  if (span->count == 0 && set_own_payload(span, payload)) return;
  if (span->payload_size > 0) add_to_pack(store, span->id, own_payload(span));
  span->payload_size = 0;
  add_to_pack(store, span->id + span->count, payload);
}

/* clang-format off */
#define PACK_OF(id) HIGHEST("id", " FROM luajobs_payloads WHERE id <= " id)
/* The ends of the gap in which no item is left, around an id that no item has. */
#define GAP_START(id) \
  "coalesce(" HIGHEST("last_id", " FROM luajobs_items WHERE last_id < " id) " + 1, 0)"
#define GAP_END(id) \
  "coalesce((SELECT last_id - count + 1 FROM luajobs_items" \
  "  WHERE last_id >= " id " ORDER BY last_id LIMIT 1), 9223372036854775807)"

/* Drops the packs of the range that lie wholly in the gap between its living neighbours. It is one
 * statement, since on PostgreSQL an application's push may commit into that gap at any time. */
void payloads_collect_range(struct store *store, struct range removed) {
  edits_write(store);
  payloads_write(store);
  sql_run(store,
          "DELETE FROM luajobs_payloads WHERE id >= coalesce(" PACK_OF(":id") ", :id) AND id < :stop"
          "  AND id + 0 >= " GAP_START(":id") " AND id + count <= " GAP_END(":stop"),
          ARGUMENTS(INT(id, removed.id), INT(stop, removed.id + removed.count)));
}

void payloads_collect_list(struct store *store, const GArray *removed) {
  edits_write(store);
  payloads_write(store);
  sql_run(store,
          "DELETE FROM luajobs_payloads AS pack"
          " WHERE id IN (SELECT " PACK_OF("value") EACH_ID ")"
          "   AND id + count <= " GAP_END("pack.id"),
          ARGUMENTS(sql_id_list(store, removed)));
}

/* clang-format on */

static bool holds(struct range ids, int64_t id) {
  return id >= ids.id && id < ids.id + ids.count;
}

static void report_damage(struct store *store, int64_t id) {
  struct error err;
  error_set(&err, ERROR_STORE, "the store is damaged: item %" PRId64 " has no payload", id);
  store_poison(store, &err);
}

/* Makes the pack that holds the item the store's read_pack. */
static bool read_pack(struct store *store, int64_t id) {
  if (holds(store->read_ids, id)) return true;
  payloads_write(store);
  g_auto(Rows) rows = sql_select(store,
                                 "SELECT id, count, data FROM luajobs_payloads WHERE id <= :id"
                                 " ORDER BY id DESC LIMIT 1",
                                 ARGUMENTS(INT(id, id)));
  if (!rows_next(&rows)) return false;
  store->read_ids = (struct range){rows_int(&rows, 0), rows_int(&rows, 1)};
  struct bytes data = rows_bytes(&rows, 2);
  g_string_append_len(g_string_truncate(store->read_pack, 0), data.data, (gssize)data.size);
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

int64_t payloads_each(struct store *store, struct range ids,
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

int64_t store_each_payload(struct store *store, const struct span *span, int64_t most,
                           bool (*visit)(void *context, int64_t id, struct bytes payload),
                           void *context) {
  if (span->payload_size == 0) {
    return payloads_each(store, (struct range){span->id, MIN(span->count, most)}, visit, context);
  }
  visit(context, span->id, own_payload(span));
  return 1;
}

static bool remember(void *context, int64_t id, struct bytes payload) {
  *(struct bytes *)context = payload;
  return false;
}

struct bytes store_payload(struct store *store, const struct span *span, int64_t id) {
  struct bytes payload = own_payload(span);
  if (payload.data == NULL) payloads_each(store, (struct range){id, 1}, remember, &payload);
  return payload;
}

static void replace_own(struct store *store, struct span *span, struct bytes payload) {
  if (!set_own_payload(span, payload)) add_to_pack(store, span->id, payload);
  sql_run(store, "UPDATE luajobs_items SET payload = :payload WHERE last_id = :id",
          ARGUMENTS(BLOB(payload, own_payload(span)), INT(id, span->id)));
}

/* `old` lies in the store's read_pack. */
static void replace_packed(struct store *store, struct bytes old, struct bytes payload) {
  const GString *pack = store->read_pack;
  const char *after = old.data + old.size;
  g_autoptr(GString) changed = g_string_new_len(pack->str, old.data - PREFIX_SIZE - pack->str);
  append_payload(changed, payload);
  g_string_append_len(changed, after, pack->str + pack->len - after);
  struct bytes data = {changed->str, changed->len};
  sql_run(store, "UPDATE luajobs_payloads SET data = :data WHERE id = :id",
          ARGUMENTS(BLOB(data, data), INT(id, store->read_ids.id)));
  g_string_append_len(g_string_truncate(store->read_pack, 0), data.data, (gssize)data.size);
}

void store_replace_payload(struct store *store, struct span *span, int64_t id,
                           struct bytes payload) {
  struct bytes old = store_payload(store, span, id);
  if (old.data == NULL || bytes_equal(old, payload)) return;
  if (span->payload_size > 0) {
    replace_own(store, span, payload);
  } else {
    replace_packed(store, old, payload);
  }
}
