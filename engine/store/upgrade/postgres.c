/* postgres.c: the upgrade's part on PostgreSQL. The schema, the sequence of ids and the function
 * luajobs.push stay the same objects, and so keep their grants. */
#include "store/postgres/postgres.h"

#include "store/upgrade/upgrade.h"

/* clang-format off */

/* An application may call luajobs.push during the second transaction. It would wait for the old
 * table of items, and then fail on the new one. So the old body gets a new start, which waits in
 * the same way and then calls the function again, if that has been replaced meanwhile.
 *
 * The format's row cannot be updated under a publication unless it has a replica identity. */
static void prepare(struct store *store) {
  sql_run(store,
      "DO $do$ DECLARE"
      "  old text := pg_get_functiondef("
      "    'luajobs.push(text, jsonb, interval, bigint, text, text)'::regprocedure);"
      " BEGIN"
      "  IF strpos(old, 'luajobs_offers') = 0 THEN"
      "    EXECUTE replace(old, ' BEGIN ', $start$ BEGIN"
      "      LOCK TABLE luajobs.luajobs_items IN ROW EXCLUSIVE MODE;"
      "      IF to_regclass('luajobs.luajobs_offers') IS NOT NULL THEN"
      "        RETURN luajobs.push(queue, payload, delay, priority, key, unique_key);"
      "      END IF; $start$);"
      "  END IF;"
      "  IF (SELECT relreplident FROM pg_class"
      "      WHERE oid = 'luajobs.luajobs_format'::regclass) <> 'f' THEN"
      "    ALTER TABLE luajobs.luajobs_format REPLICA IDENTITY FULL;"
      "  END IF;"
      " END $do$",
      NO_ARGUMENTS);
}

static void replace_tables(struct store *store) {
  /* The new tables must belong to the owner of the old ones, with whose rights luajobs.push runs.
   * The lock waits for the applications' transactions that have pushed. ALTER TABLE renames an
   * index too. */
  sql_run(store,
      "DO $do$ DECLARE name text; BEGIN"
      "  PERFORM set_config('role', pg_get_userbyid(relowner), true) FROM pg_class"
      "    WHERE oid = 'luajobs.luajobs_items'::regclass;"
      "  LOCK TABLE luajobs.luajobs_items;"
      "  FOR name IN SELECT relname FROM pg_class WHERE relnamespace = 'luajobs'::regnamespace"
      "    AND relkind IN ('r', 'i') AND relname ~ '^luajobs_(?!format$)' LOOP"
      "    EXECUTE format('ALTER TABLE luajobs.%I RENAME TO %I',"
      "      name, replace(name, 'luajobs_', '" OLD "'));"
      "  END LOOP;"
      " END $do$",
      NO_ARGUMENTS);
  g_autofree char *schema = postgres_schema();
  sql_run(store, sql_lasting("DO $do$ BEGIN EXECUTE $schema$%s$schema$; END $do$", schema),
          NO_ARGUMENTS);
  /* Each table gets the grants of the old one of its name, or else those of the old items. The new
   * sequence gets those of the old one. The progress includes the row that sync.c reads. */
  sql_run(store,
      "DO $do$ DECLARE given record; BEGIN"
      "  FOR given IN SELECT new.relname, privilege_type, is_grantable,"
      "      CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS grantee"
      "    FROM pg_class AS new, pg_class AS old, aclexplode(old.relacl)"
      "    WHERE new.relnamespace = 'luajobs'::regnamespace AND new.relkind = 'r'"
      "      AND new.relname ~ '^luajobs_(?!old_|format$)'"
      "      AND old.oid = coalesce("
      "        to_regclass(format('luajobs.%I', replace(new.relname, 'luajobs_', '" OLD "'))),"
      "        'luajobs." OLD "items'::regclass) LOOP"
      "    EXECUTE format('GRANT %s ON luajobs.%I TO %s %s', given.privilege_type, given.relname,"
      "      given.grantee, CASE WHEN given.is_grantable THEN 'WITH GRANT OPTION' END);"
      "  END LOOP;"
      "  FOR given IN SELECT privilege_type,"
      "      CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS grantee"
      "    FROM pg_class, aclexplode(relacl)"
      "    WHERE oid = 'luajobs.luajobs_item_ids'::regclass LOOP"
      "    EXECUTE format('GRANT %s ON luajobs.luajobs_fence TO %s', given.privilege_type,"
      "      given.grantee);"
      "  END LOOP;"
      "  INSERT INTO luajobs.luajobs_progress (slot, item, created, fraction, message)"
      "    SELECT * FROM luajobs." OLD "progress;"
      "  DROP TABLE luajobs." OLD "progress;"
      " END $do$",
      NO_ARGUMENTS);
}

const struct upgrade_driver postgres_upgrade = {
    .format = "SELECT version FROM luajobs_format",
    .columns =
        "SELECT attname::text, CASE WHEN attnotnull AND NOT atthasdef THEN"
        "  CASE WHEN atttypid IN ('text'::regtype, 'bytea'::regtype) THEN quote_literal('')"
        "    ELSE '0' END END"
        " FROM pg_attribute"
        " WHERE attrelid = ('luajobs.' || :name)::regclass AND attnum > 0 AND NOT attisdropped",
    .prepare = prepare,
    .replace_tables = replace_tables,
    .set_format = "UPDATE luajobs_format SET version = " G_STRINGIFY(STORE_FORMAT),
};
/* clang-format on */
