/* fronts.c: letting a claim skip the dead rows at the start of a queue.
 *
 * No row can be removed while an older transaction is open anywhere in the database. A claim would
 * then read past every pack that has been claimed since that one began, and so slow down without
 * end. The table luajobs_fronts therefore has a row for each priority of a queue that has ready
 * packs, with a round and a place that none of them comes before. A claim starts there.
 *
 * Triggers keep it true, whoever writes the items. An insert moves a front back at once. A delete
 * moves it up only now and then, since each change leaves a dead row in this table too. */
#include "store/pack.h"
#include "store/postgres/postgres.h"

#define MOVE_UP_US "100000"

/* clang-format off */
/* The first ready packs from the row `front` on. Members and other items each come off the index in
 * order, and are merged. */
#define FROM_FRONT(items, is_member, test, most)                                                  \
  "(SELECT id, last_id, count, queue, state, data, priority, round, place FROM " items            \
  " WHERE state = " READY " AND queue = front.queue AND is_member = " is_member test              \
  "   AND priority = front.priority AND (round, place) >= (front.round, front.place)"             \
  " ORDER BY round, place LIMIT " most ")"
#define FIRST_PACKS(items, test, most)                                                            \
  "(" FROM_FRONT(items, "0", test, most) " UNION ALL " FROM_FRONT(items, "1", "", most)           \
  " ORDER BY round, place LIMIT " most ")"

const char postgres_select_ready[] =
    "SELECT pack.* FROM"
    " (SELECT * FROM luajobs_fronts WHERE queue = :queue ORDER BY priority DESC) AS front,"
    " LATERAL " FIRST_PACKS("luajobs_items", " AND :last > 0 AND place <= :last", ":most") " AS pack"
    " LIMIT :most";

const char postgres_fronts_schema[] =
    "CREATE TABLE luajobs.luajobs_fronts ("
    "  queue text COLLATE \"C\","
    "  priority bigint,"
    "  round bigint NOT NULL,"
    "  place bigint NOT NULL,"
    "  moved bigint NOT NULL DEFAULT 0,"
    "  PRIMARY KEY (queue, priority)"
    ");"

    "CREATE FUNCTION luajobs.luajobs_move_fronts_back() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN"
    "  INSERT INTO luajobs.luajobs_fronts AS front"
    "    SELECT queue, priority, first[1], first[2] FROM ("
    "      SELECT queue, priority, min(ARRAY[round, place]) AS first FROM packs"
    "      WHERE state = " READY " GROUP BY queue, priority) AS firsts"
    "    ON CONFLICT (queue, priority) DO UPDATE SET round = excluded.round, place = excluded.place"
    "    WHERE (excluded.round, excluded.place) < (front.round, front.place);"
    "  RETURN NULL;"
    " END $$;"
    "CREATE TRIGGER move_fronts_back AFTER INSERT ON luajobs.luajobs_items"
    "  REFERENCING NEW TABLE AS packs EXECUTE FUNCTION luajobs.luajobs_move_fronts_back();"

    /* It moves the fronts of the deleted packs, and removes those that have none left. It does the
     * same for the first few of their queues, which may have been too young for that last time. */
    "CREATE FUNCTION luajobs.luajobs_move_fronts_up() RETURNS trigger LANGUAGE plpgsql AS $$"
    " DECLARE front record; first record; now bigint := " SERVER_NOW_US "; BEGIN"
    "  FOR front IN"
    "    WITH deleted AS (SELECT DISTINCT queue, priority FROM packs WHERE state = " READY ")"
    "    SELECT * FROM ("
    "      SELECT own.* FROM deleted, LATERAL (SELECT * FROM luajobs.luajobs_fronts"
    "        WHERE queue = deleted.queue AND priority = deleted.priority LIMIT 1) AS own"
    "      UNION SELECT passed.* FROM"
    "        (SELECT queue, min(priority) AS priority FROM deleted GROUP BY queue) AS lowest,"
    "        LATERAL (SELECT * FROM luajobs.luajobs_fronts"
    "          WHERE queue = lowest.queue AND priority > lowest.priority"
    "          ORDER BY priority DESC LIMIT 100) AS passed"
    "    ) AS fronts WHERE abs(now - moved) >= " MOVE_UP_US " LOOP"
    "    SELECT round, place INTO first FROM " FIRST_PACKS("luajobs.luajobs_items", "", "1") " AS pack;"
    "    IF NOT FOUND THEN"
    "      DELETE FROM luajobs.luajobs_fronts WHERE queue = front.queue AND priority = front.priority;"
    "    ELSIF (first.round, first.place) <> (front.round, front.place) THEN"
    "      UPDATE luajobs.luajobs_fronts SET round = first.round, place = first.place, moved = now"
    "        WHERE queue = front.queue AND priority = front.priority;"
    "    END IF;"
    "  END LOOP;"
    "  RETURN NULL;"
    " END $$;"
    "CREATE TRIGGER move_fronts_up AFTER DELETE ON luajobs.luajobs_items"
    "  REFERENCING OLD TABLE AS packs EXECUTE FUNCTION luajobs.luajobs_move_fronts_up();";
/* clang-format on */
