/* item.h: the life of an item.
 *
 * Like all of core/, it works inside the caller's transaction. A rule finds items with one of the
 * searches in store/items.h, changes them with the functions here, and ends with items_save. */
#pragma once

#include "store/items.h"

/* These begin the names of the engine's own queues. A user's name cannot start with "@". */
#define DEAD_QUEUE "@dead:"
#define TASK_QUEUE "@task:"
#define PLAN_QUEUE "@plan:"
#define CALLBACK_QUEUE "@callback:"

/* Makes every change of an item's state. `due_us` matters to the states that run out. */
void item_move(struct item *item, enum item_state to, int64_t due_us);
/* Makes a live item ready, at once or after a delay. */
void item_put_off(struct store *store, struct item *item, int64_t delay_us);
/* Makes a delayed item ready. One that a suspension delayed remembers which suspension. */
void item_end_delay(struct item *item);
/* Stores the changes to a selection, tells the parents of those that have ended, and then advances
 * the batches of the changed items. */
void items_save(struct store *store, struct selection *selection);

/* Whether that process or token still holds the item. It does until someone else takes the item. */
bool item_is_held_by(const struct item *item, int64_t owner);
/* The same for all of a range, in a selection that is in the order of ids. */
bool items_are_held_by(const struct selection *selection, struct range ids, int64_t owner);
/* Sets the owner. A job that still works for the last one is stopped. */
void item_change_hands(struct store *store, struct item *item, int64_t owner);

/* Removes an item in any state, and stops its job. A member stays with its batch, as failed. */
void item_dismiss(struct store *store, struct item *item, const char *reason);
/* Gives the failed items of a selection a fresh set of attempts, and returns how many. It passes
 * over one whose unique key is taken or whose batch may not reopen, and puts the reason in err. */
int64_t items_revive(struct store *store, struct selection *selection, struct error *err);

/* The item as users may see it, or NULL. */
struct item *item_find(struct store *store, int64_t id, struct selection *found);
/* These fail if there is no such item, or if its state does not allow it. */
bool item_cancel(struct store *store, int64_t id, struct error *err);
bool item_retry(struct store *store, int64_t id, struct error *err);

/* Keeps a value beside an item that has FLAG_HAS_NOTES. A value with NULL data removes it. */
void item_set_note(struct store *store, int64_t id, struct bytes name, struct bytes value);
/* Shows how far an item's job has got. This needs no transaction. */
void item_post_progress(struct store *store, int64_t id, int64_t created_us, double fraction,
                        struct bytes message);
