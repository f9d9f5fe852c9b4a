/* setup.c: reading the address, and recognising or creating the schema. */
#include "base/clock.h"
#include "store/postgres/dialect.h"
#include "store/postgres/postgres.h"
#include "store/postgres/types.h"
#include "store/sql.h"

/* clang-format off */
/* What a store has in every format. IF NOT EXISTS would need the right to create a schema even if
 * one was made for it. */
static const char foundation[] =
    "DO $$ BEGIN IF to_regnamespace('luajobs') IS NULL THEN CREATE SCHEMA luajobs; END IF; END $$;"
    "CREATE TABLE luajobs.luajobs_format AS SELECT " G_STRINGIFY(STORE_FORMAT) " AS version;"
    "ALTER TABLE luajobs.luajobs_format REPLICA IDENTITY FULL;"
    /* Ids come from a sequence, so that an application's open transaction holds up nobody. */
    "CREATE SEQUENCE luajobs.luajobs_item_ids;";

/* What a store on PostgreSQL has beyond the shared schema. */
static const char additions[] =
    "CREATE UNLOGGED TABLE luajobs.luajobs_progress ("
    "  slot bigint PRIMARY KEY,"
    "  item bigint NOT NULL,"
    "  created bigint NOT NULL,"
    "  fraction double precision NOT NULL,"
    "  message text NOT NULL"
    ");"

    /* With these settings a pack of payloads fits in its row, uncompressed. */
    "ALTER TABLE luajobs.luajobs_items SET (toast_tuple_target = 8160), ALTER data SET STORAGE EXTERNAL;"
    "ALTER TABLE luajobs.luajobs_running SET (toast_tuple_target = 8160), ALTER data SET STORAGE EXTERNAL;"
    "ALTER TABLE luajobs.luajobs_history SET (toast_tuple_target = 8160), ALTER data SET STORAGE EXTERNAL;"
    /* Rows come and go by the thousand, so vacuuming must not wait for a share of a large backlog,
     * and a queue's contents at one moment say nothing about the next. */
    "DO $$ DECLARE name text; BEGIN"
    "  FOR name IN SELECT tablename FROM pg_tables WHERE schemaname = 'luajobs' LOOP"
    "    EXECUTE format('ALTER TABLE luajobs.%I SET (autovacuum_vacuum_scale_factor = 0.01,"
    "      autovacuum_vacuum_threshold = 500, autovacuum_vacuum_cost_delay = 0,"
    "      vacuum_truncate = false)', name);"
    "  END LOOP;"
    "  FOR name IN SELECT attname FROM pg_attribute"
    "    WHERE attrelid = 'luajobs.luajobs_items'::regclass AND attnum > 0 LOOP"
    "    EXECUTE format('ALTER TABLE luajobs.luajobs_items ALTER %I SET STATISTICS 0', name);"
    "  END LOOP;"
    "END $$;"

    /* This function only offers the item, and takes no lock; the next engine or command admits it
     * under the ordinary rules. The payload is JSON under CBOR's tag 262. The function runs with
     * its owner's rights, so a caller needs only to be allowed into the schema. */
    "CREATE OR REPLACE FUNCTION luajobs.push(queue text, payload jsonb, delay interval DEFAULT '0',"
    "  priority bigint DEFAULT 0, key text DEFAULT NULL, unique_key text DEFAULT NULL)"
    " RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$"
    " DECLARE"
    "  json bytea := convert_to(payload::text, 'UTF8');"
    "  data bytea := '\\xd901065a' || int4send(length(json)) || json;"
    "  now bigint := extract(epoch FROM clock_timestamp()) * 1000000;"
    "  new_id bigint := nextval('luajobs.luajobs_item_ids');"
    " BEGIN"
    "  IF queue IS NULL OR octet_length(queue) NOT BETWEEN 1 AND 200 OR queue ~ '^@|[[:cntrl:]]' THEN"
    "    RAISE 'luajobs.push: the queue must be 1 to 200 bytes of text that does not start with @';"
    "  ELSIF json IS NULL OR length(json) > 16777216 THEN"
    "    RAISE 'luajobs.push: the payload must be JSON of at most 16 MiB';"
    "  ELSIF payload @? 'strict $.**{200} ? (@.type() == \"array\" || @.type() == \"object\")' THEN"
    "    RAISE 'luajobs.push: the payload is nested more than 200 levels deep';"
    "  ELSIF octet_length(key) NOT BETWEEN 1 AND 255 OR key ~ '[[:cntrl:]]' THEN"
    "    RAISE 'luajobs.push: the key must be 1 to 255 bytes of text';"
    "  ELSIF unique_key = '' THEN"
    "    RAISE 'luajobs.push: the unique key must not be empty';"
    "  ELSIF delay IS NULL OR delay NOT BETWEEN '0' AND '1000 years' THEN"
    "    RAISE 'luajobs.push: the delay must be from 0 to 1000 years';"
    "  ELSIF priority IS NULL OR priority NOT BETWEEN -9007199254740992 AND 9007199254740992 THEN"
    "    RAISE 'luajobs.push: the priority must be from -2^53 to 2^53';"
    "  END IF;"
    "  INSERT INTO luajobs.luajobs_offers VALUES (new_id, queue, priority, now,"
    "    now + extract(epoch FROM delay) * 1000000, coalesce(key, ''), convert_to(unique_key, 'UTF8'), data);"
    /* A snapshot from before a move would not show its mark, but fails on the row that it changed. */
    "  IF current_setting('transaction_isolation') <> 'read committed' THEN"
    "    PERFORM FROM luajobs.luajobs_format FOR SHARE;"
    "  END IF;"
    "  IF EXISTS (SELECT FROM luajobs.luajobs_values WHERE space = '" MOVE_SPACE "') THEN"
    "    RAISE 'luajobs.push: this store has been moved, or its move is unfinished';"
    "  END IF;"
    "  NOTIFY " CHANNEL ";"
    "  RETURN new_id;"
    " END $$;";
/* clang-format on */

bool postgres_read_address(struct postgres *postgres, struct error *err) {
  postgres->name = libpq_name_address(postgres->url);
  return postgres->name != NULL ||
         error_set(
             err, ERROR_INVALID,
             "the store's address is not of the form postgres://USER:PASSWORD@HOST:PORT/DATABASE; "
             "in a password, write @ / ? and %% as %%40 %%2F %%3F and %%25");
}

char *postgres_schema(void) {
  g_autofree char *tables = dialect_of_engine(store_schema, NO_ARGUMENTS);
  return g_strconcat(tables, additions, NULL);
}

/* Several statements in one text need libpq's simple protocol, which blocks and has no pipeline. */
static bool create_schema(struct pgconn *conn, struct error *err) {
  g_autofree char *schema = postgres_schema();
  g_autofree char *script =
      g_strconcat(foundation, schema, "SET LOCAL synchronous_commit = on; COMMIT", NULL);
  libpq.exitPipelineMode(conn->handle);
  PGresult *result = libpq.exec(conn->handle, script);
  const char *reason = libpq.resultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);
  bool created = libpq.resultStatus(result) == PGRES_COMMAND_OK ||
                 error_set(err, ERROR_STORE, "cannot create the store %s: %s", conn->postgres->name,
                           reason != NULL ? reason : "the connection was lost");
  libpq.clear(result);
  libpq.enterPipelineMode(conn->handle);
  return created;
}

/* Leaves it to the caller to find out what a schema that is not empty holds. */
static bool create_if_empty(struct postgres *postgres, struct pgconn *conn, struct error *err) {
  pgconn_send(conn, BEGIN_WRITE, NO_ARGUMENTS);
  if (postgres->options.create) pgconn_send(conn, TAKE_WRITE_LOCK, NO_ARGUMENTS);
  const PGresult *relations = pgconn_ask(conn,
                                         "SELECT count(*) FROM pg_class"
                                         " JOIN pg_namespace ON pg_namespace.oid = relnamespace"
                                         " WHERE nspname = 'luajobs'",
                                         NO_ARGUMENTS, err);
  if (relations == NULL) return false;
  if (binary_value(relations, 0, 0).integer > 0) {
    return pgconn_ask(conn, "COMMIT", NO_ARGUMENTS, err) != NULL;
  }
  if (postgres->options.create) return create_schema(conn, err);
  return error_set(err, ERROR_MISSING,
                   "there is no store at %s; `luajobs init` or `luajobs run` creates one",
                   postgres->name);
}

static const PGresult *read_format(struct pgconn *conn, struct error *err) {
  return pgconn_ask(conn, "SELECT version FROM luajobs_format", NO_ARGUMENTS, err);
}

/* Creates the store if need be, checks its format, and sets the clock. */
static bool prepare_store(struct postgres *postgres, struct pgconn *conn, struct error *err) {
  const PGresult *format = read_format(conn, err);
  if (format == NULL && err->kind == ERROR_INVALID) {
    if (!create_if_empty(postgres, conn, err)) return false;
    format = read_format(conn, err);
  }
  if (format == NULL) {
    return err->kind == ERROR_INVALID &&
           error_prefix(
               err,
               "the schema luajobs of %s is no store that this role can use, and was left as it is",
               postgres->name);
  }
  int64_t version = libpq.ntuples(format) > 0 ? binary_value(format, 0, 0).integer : 0;
  if (!store_check_format(version, postgres->name, err)) return false;
  postgres->base.name = postgres->name;
  postgres->base.format = version;
  /* This host's clock is the best first guess. */
  postgres->clock_offset_us = clock_wall_us() - clock_steady_us();
  return pgconn_read_clock(conn, clock_steady_us() + postgres->options.absence_us) ||
         error_set(err, ERROR_STORE, "cannot use the store %s: the connection was lost",
                   postgres->name);
}

bool postgres_set_up(struct postgres *postgres, struct error *err) {
  struct pgconn *conn = pool_take(postgres, err);
  if (conn == NULL || !prepare_store(postgres, conn, err)) {
    pgconn_close(conn);
    return false;
  }
  postgres->is_pooler_ruled_out = true;
  pool_give(conn, NULL);
  return true;
}
