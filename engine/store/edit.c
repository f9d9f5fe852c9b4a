/* edit.c: items that were pushed one at a time are a span each, yet are claimed and ended together.
 * The same change to consecutive spans is therefore collected, and made by one statement. */
#include "store/sql.h"

void edit_write(struct store *store) {
  const struct edit edit = store->backlog.edit;
  if (edit.ids.count == 0) return;
  int64_t stop = edit.ids.id + edit.ids.count;
  if (edit.removes) {
    sql_run(store, "DELETE FROM luajobs_items WHERE id >= :id AND id < :stop",
            ARGUMENTS(INT(id, edit.ids.id), INT(stop, stop)));
  } else {
    sql_run(
        store,
        "UPDATE luajobs_items SET"
        "  state = :state, changed = :changed, due = :due, owner = :owner,"
        "  attempts = :attempts, crashes = :crashes, flags = :flags"
        " WHERE id >= :id AND id < :stop",
        ARGUMENTS(INT(state, edit.state), INT(changed, edit.changed_us), INT(due, edit.due_us),
                  INT(owner, edit.owner), INT(attempts, edit.attempts), INT(crashes, edit.crashes),
                  INT(flags, edit.flags), INT(id, edit.ids.id), INT(stop, stop)));
  }
  store->backlog.edit.ids.count = 0;
}

static bool goes_on(const struct edit *edit, const struct edit *next) {
  return edit->ids.count > 0 && edit->ids.id + edit->ids.count == next->ids.id &&
         edit->removes == next->removes && edit->state == next->state &&
         llabs(edit->changed_us - next->changed_us) < SAME_MOMENT && edit->due_us == next->due_us &&
         edit->owner == next->owner && edit->attempts == next->attempts &&
         edit->crashes == next->crashes && edit->flags == next->flags;
}

void edit_add(struct store *store, struct edit edit) {
  if (goes_on(&store->backlog.edit, &edit)) {
    store->backlog.edit.ids.count += edit.ids.count;
    return;
  }
  edit_write(store);
  store->backlog.edit = edit;
}
