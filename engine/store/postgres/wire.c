/* wire.c: one connection: its pipeline, its errors, and the engine's values in and out of it. */
#include <assert.h>
#include <poll.h>

#include "base/clock.h"
#include "store/postgres/dialect.h"
#include "store/postgres/postgres.h"
#include "store/sql.h"

#define MOST_ARGUMENTS 40
#define OLDEST_SERVER 140000 /* idle_session_timeout */
#define KEEPALIVE_S "15"
#define LOOK_US (100 * MILLISECOND)

static void drop_notice(void *context, const char *message) {}

static bool fail_with(const struct wire *wire, enum error_kind kind, const char *message,
                      struct error *err) {
  g_autofree char *line = g_strndup(message, strcspn(message, "\n"));
  return error_set(err, kind, "cannot use the store %s: %s", wire->postgres->name, line);
}

/* Commits are not synced one by one, as on SQLite. The planner's settings keep every statement of
 * the engine on its index, whatever the statistics said when a queue happened to be empty.
 * The user's tables stay out of the engine's schema even if the role has its name. The server is
 * to notice a client that has gone, even in the middle of a statement, where it is able to.
 *
 * The server's main process outlives the crash of another, but recovery resets the statistics. So
 * the later of those two times is the era.
 *
 * A pooler makes up its own process id. Behind one nothing is set or prepared, since that would
 * stay on a connection that others use next. */
static bool configure(struct wire *wire, struct error *err) {
  const struct store_options *options = &wire->postgres->options;
  int idle_ms =
      (int)(MAX(MIN(options->absence_us, DAY), MIN(options->patience_us, DAY) * 2) / MILLISECOND);
  /* clang-format off */
  g_autofree char *sql = g_strdup_printf(
      "SELECT (extract(epoch FROM greatest(pg_postmaster_start_time(),"
      "    pg_stat_get_bgwriter_stat_reset_time())) * 1000000)::bigint,"
      "  set_config('synchronous_commit', 'off', false),"
      "  set_config('idle_in_transaction_session_timeout', '%d', false),"
      "  set_config('idle_session_timeout', '0', false),"
      "  set_config('statement_timeout', '0', false),"
      "  set_config('lock_timeout', '0', false),"
      "  set_config('tcp_keepalives_idle', '" KEEPALIVE_S "', false),"
      "  set_config('tcp_keepalives_interval', '" KEEPALIVE_S "', false),"
      "  set_config('client_connection_check_interval',"
      "    CASE WHEN strpos(version(), 'linux') > 0 THEN '1s' ELSE '0' END, false),"
      "  set_config('search_path', CASE current_user"
      "    WHEN 'luajobs' THEN regexp_replace(current_setting('search_path'), '\"[$]user\",?', '')"
      "    ELSE current_setting('search_path') END, false),"
      "  set_config('standard_conforming_strings', 'on', false),"
      "  set_config('extra_float_digits', '3', false),"
      ENGINE_PLANNER("false")
      " WHERE pg_backend_pid() = %d",
      idle_ms, libpq.backendPID(wire->conn));
  /* clang-format on */
  wire_send_once(wire, sql);
  const PGresult *result = wire_answer(wire, err);
  if (result == NULL) return false;
  if (libpq.ntuples(result) == 0) {
    return fail_with(wire, ERROR_INVALID,
                     "this is a connection pooler, such as PgBouncer; leases need connections of "
                     "their own, which transaction mode does not give, so name the server itself",
                     err);
  }
  wire->era = binary_value(result, 0, 0).integer;
  return true;
}

static PGconn *connect_to(const char *url) {
  /* Those before the address are defaults, which it may override. */
  const char *names[] = {
      "connect_timeout",           "keepalives_idle", "keepalives_interval", "tcp_user_timeout",
      "fallback_application_name", "dbname",          "client_encoding",     NULL};
  const char *values[] = {"5", KEEPALIVE_S, KEEPALIVE_S, "60000", "luajobs", url, "UTF8", NULL};
  return libpq.connectdbParams(names, values, true);
}

static bool start_pipeline(struct wire *wire, struct error *err) {
  if (libpq.status(wire->conn) != CONNECTION_OK || libpq.setnonblocking(wire->conn, true) != 0 ||
      !libpq.enterPipelineMode(wire->conn)) {
    return fail_with(wire, ERROR_STORE, libpq.errorMessage(wire->conn), err);
  }
  if (libpq.serverVersion(wire->conn) < OLDEST_SERVER) {
    return fail_with(wire, ERROR_INVALID, "it takes PostgreSQL 14 or later", err);
  }
  /* In another, one foreign letter in a job's error would fail the commit of its whole turn. */
  const char *encoding = libpq.parameterStatus(wire->conn, "server_encoding");
  return g_strcmp0(encoding, "UTF8") == 0 || g_strcmp0(encoding, "SQL_ASCII") == 0 ||
         fail_with(wire, ERROR_INVALID, "the database's encoding must be UTF8", err);
}

struct wire *wire_open(struct postgres *postgres, struct error *err) {
  struct wire *wire = g_new(struct wire, 1);
  *wire = (struct wire){.postgres = postgres,
                        .losses = postgres->losses,
                        .conn = connect_to(postgres->url),
                        .prepared = g_hash_table_new(NULL, NULL),
                        .unsure = g_ptr_array_new()};
  libpq.setNoticeProcessor(wire->conn, drop_notice, NULL);
  if (start_pipeline(wire, err) && configure(wire, err)) {
    postgres->connections++;
    return wire;
  }
  wire_close(wire);
  return NULL;
}

void wire_close(struct wire *wire) {
  if (wire == NULL) return;
  libpq.clear(wire->failure);
  libpq.clear(wire->last);
  libpq.clear(wire->result);
  g_ptr_array_unref(wire->unsure);
  g_hash_table_unref(wire->prepared);
  libpq.finish(wire->conn);
  g_free(wire);
}

void wire_count(struct wire *wire, int queued) {
  wire->sent++;
  wire->needs_sync = true;
  if (!queued) wire->is_lost = true;
}

void wire_send_once(struct wire *wire, const char *sql) {
  wire_count(wire, libpq.sendQueryParams(wire->conn, sql, 0, NULL, NULL, NULL, NULL, 1));
}

void wire_want(struct wire *wire) {
  wire->wanted = wire->sent;
  g_clear_pointer(&wire->result, libpq.clear);
}

static void prepare(struct wire *wire, const char *sql, const struct argument *arguments,
                    char name[16]) {
  static const Oid oids[] = {[VALUE_INTEGER] = OID_INT8,
                             [VALUE_FLOAT] = OID_FLOAT8,
                             [VALUE_TEXT] = OID_TEXT,
                             [VALUE_BLOB] = OID_BYTEA};
  unsigned number = GPOINTER_TO_UINT(g_hash_table_lookup(wire->prepared, sql));
  g_snprintf(name, 16, "luajobs%u", number != 0 ? number : wire->last_number + 1);
  if (number != 0) return;
  Oid types[MOST_ARGUMENTS];
  int count = 0;
  for (; arguments[count].name != NULL; count++) types[count] = oids[arguments[count].value.type];
  g_autofree char *text = dialect_of_engine(sql, arguments);
  wire_count(wire, libpq.sendPrepare(wire->conn, name, text, count, types));
  g_hash_table_insert(wire->prepared, (void *)sql, GUINT_TO_POINTER(++wire->last_number));
  g_ptr_array_add(wire->unsure, (void *)sql);
}

void wire_send(struct wire *wire, const char *sql, const struct argument *arguments) {
  guint64 numbers[MOST_ARGUMENTS];
  const char *values[MOST_ARGUMENTS];
  int sizes[MOST_ARGUMENTS];
  int formats[MOST_ARGUMENTS];
  int count = 0;
  for (; arguments[count].name != NULL; count++) {
    assert(count < MOST_ARGUMENTS);
    struct value value = arguments[count].value;
    bool is_number = value.type == VALUE_INTEGER || value.type == VALUE_FLOAT;
    numbers[count] = GUINT64_TO_BE((guint64)value.integer); /* a float's bits too */
    values[count] = is_number ? (const char *)&numbers[count] : value.bytes.data;
    sizes[count] = (int)(is_number ? sizeof numbers[count] : value.bytes.size);
    formats[count] = 1;
  }
  char name[16];
  prepare(wire, sql, arguments, name);
  wire_count(wire, libpq.sendQueryPrepared(wire->conn, name, count, values, sizes, formats, 1));
}

void wire_flush(struct wire *wire) {
  if (!wire->needs_sync || wire->is_lost) return;
  wire->needs_sync = false;
  wire->syncs++;
  wire->is_lost = !libpq.pipelineSync(wire->conn);
}

static void keep(struct wire *wire, PGresult *result) {
  ExecStatusType status = libpq.resultStatus(result);
  PGresult **place = NULL;
  if (status == PGRES_PIPELINE_SYNC) {
    wire->syncs--;
  } else if (status == PGRES_FATAL_ERROR) {
    if (wire->failure == NULL) place = &wire->failure;
  } else if (wire->answered + 1 == wire->wanted) {
    place = &wire->result;
  } else if (status == PGRES_TUPLES_OK) {
    place = &wire->last;
  }
  libpq.clear(place != NULL ? *place : result);
  if (place != NULL) *place = result;
}

/* Each command's results end with a NULL; a sync's do not. */
static void read_answers(struct wire *wire) {
  while (wire->syncs > 0 && !wire->is_lost && !libpq.isBusy(wire->conn)) {
    PGresult *result = libpq.getResult(wire->conn);
    if (result != NULL) keep(wire, result);
    if (result == NULL) wire->answered++;
    if (libpq.status(wire->conn) != CONNECTION_OK) wire->is_lost = true;
  }
}

/* Says whether anything arrived. */
static bool exchange(struct wire *wire, int64_t wait_us) {
  int unsent = libpq.flush(wire->conn);
  struct pollfd socket = {libpq.socket(wire->conn), (short)(POLLIN | (unsent > 0 ? POLLOUT : 0))};
  bool is_ready = unsent >= 0 && ppoll(&socket, 1, &(struct timespec){0, wait_us * 1000}, NULL) > 0;
  if (unsent < 0 || (is_ready && !libpq.consumeInput(wire->conn))) wire->is_lost = true;
  if (!is_ready && wire->losses != wire->postgres->losses) wire->is_lost = true;
  read_answers(wire);
  return is_ready;
}

bool wire_await(struct wire *wire, struct patience patience) {
  wire_flush(wire);
  read_answers(wire);
  while (wire->syncs > 0 && !wire->is_lost) {
    int64_t left_us = patience.until_us - clock_steady_us();
    if (exchange(wire, CLAMP(left_us, 0, LOOK_US))) continue;
    if (left_us <= 0 || (patience.should_stop != NULL && patience.should_stop(patience.context)))
      break;
  }
  return wire->syncs == 0 || wire->is_lost;
}

bool wire_is_sound(struct wire *wire) {
  while (!wire->is_lost && exchange(wire, 0)) continue;
  return !wire->is_lost && wire->failure == NULL;
}

static enum error_kind kind_of(const char *state) {
  static const char *const outages[] = {"08", "53100", "53300", "57P",
                                        "58", "XX",    "25P03", "25006"};
  for (size_t i = 0; i < G_N_ELEMENTS(outages); i++) {
    if (state == NULL || g_str_has_prefix(state, outages[i])) return ERROR_STORE;
  }
  /* Deadlocks and the like; and a lock that was not free in time. */
  return g_str_has_prefix(state, "40") || strcmp(state, "55P03") == 0 ? ERROR_CONFLICT
                                                                      : ERROR_INVALID;
}

bool wire_check(struct wire *wire, struct error *err) {
  bool ok = wire->failure == NULL && !wire->is_lost;
  for (guint i = 0; !ok && i < wire->unsure->len; i++) {
    g_hash_table_remove(wire->prepared, wire->unsure->pdata[i]);
  }
  g_ptr_array_set_size(wire->unsure, 0);
  if (ok) return true;
  const char *message = libpq.resultErrorField(wire->failure, PG_DIAG_MESSAGE_PRIMARY);
  enum error_kind kind = wire->is_lost
                             ? ERROR_STORE
                             : kind_of(libpq.resultErrorField(wire->failure, PG_DIAG_SQLSTATE));
  if (kind == ERROR_STORE) {
    fail_with(wire, kind, message != NULL ? message : "the connection was lost", err);
  } else {
    error_set(err, kind, "%s", message);
  }
  g_clear_pointer(&wire->failure, libpq.clear);
  return false;
}

bool wire_finish(struct wire *wire, struct error *err) {
  wire_await(wire, (struct patience){NEVER});
  return wire_check(wire, err);
}

const PGresult *wire_answer(struct wire *wire, struct error *err) {
  wire_want(wire);
  wire->is_lost |=
      !wire_await(wire, (struct patience){clock_steady_us() + wire->postgres->options.absence_us});
  return wire_check(wire, err) ? wire->result : NULL;
}

const PGresult *wire_ask(struct wire *wire, const char *sql, const struct argument *arguments,
                         struct error *err) {
  wire_send(wire, sql, arguments);
  return wire_answer(wire, err);
}

static int64_t signed_of(const unsigned char *data, size_t size) {
  uint64_t number = size > 0 && (data[0] & 0x80) != 0 ? UINT64_MAX : 0;
  for (size_t i = 0; i < size; i++) number = number << 8 | data[i];
  return (int64_t)number;
}

/* A sum of integers: its count of digits, weight, sign and scale, then digits in base 10000. */
static int64_t whole_numeric(const unsigned char *data) {
  int64_t digits = signed_of(data, 2);
  int64_t number = 0;
  for (int64_t i = 0; i <= signed_of(data + 2, 2); i++) {
    number = number * 10000 + (i < digits ? signed_of(data + 8 + 2 * i, 2) : 0);
  }
  return data[4] != 0 ? -number : number;
}

struct value binary_value(const PGresult *result, int row, int column) {
  if (libpq.getisnull(result, row, column)) return (struct value){VALUE_NULL};
  struct bytes bytes = {libpq.getvalue(result, row, column),
                        (size_t)libpq.getlength(result, row, column)};
  const unsigned char *data = (const unsigned char *)bytes.data;
  switch (libpq.ftype(result, column)) {
    case OID_BOOL:
    case OID_INT2:
    case OID_INT4:
    case OID_INT8:
      return (struct value){VALUE_INTEGER, .integer = signed_of(data, bytes.size)};
    case OID_FLOAT8:
      return (struct value){VALUE_FLOAT, .integer = signed_of(data, bytes.size)};
    case OID_NUMERIC:
      return (struct value){VALUE_INTEGER, .integer = whole_numeric(data)};
    case OID_BYTEA:
      return (struct value){VALUE_BLOB, .bytes = bytes};
    default:
      return (struct value){VALUE_TEXT, .bytes = bytes};
  }
}

/* The server read its clock somewhere in the round trip. An offset that fits that is left alone, so
 * that time does not jitter. */
bool wire_read_clock(struct wire *wire, int64_t until_us) {
  wire_send(wire, "SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint", NO_ARGUMENTS);
  wire_want(wire);
  int64_t before_us = clock_steady_us();
  struct error ignored;
  if (!wire_await(wire, (struct patience){until_us}) || !wire_check(wire, &ignored)) return false;
  int64_t server_us = binary_value(wire->result, 0, 0).integer;
  int64_t offset_us = wire->postgres->clock_offset_us;
  int64_t least_us = server_us - clock_steady_us();
  wire->postgres->clock_offset_us = CLAMP(offset_us, least_us, server_us - before_us);
  return true;
}
