/* owners.h: the processes that hold leases and locks. An owner's claims last as long as it lives,
 * which the database or the kernel vouches for, so none of them runs out by the clock. */
#pragma once

#include "store/items.h"

struct owner {
  int64_t id;
  int64_t engine; /* The processes of one supervisor share this. It is 0 for a command. */
  char host[NAME_SIZE];
  int64_t pid;
  int64_t started_us;
  bool is_alive; /* Only store_list_owners sets it. */
};
#define OWNER_AT(owners, index) (&g_array_index(owners, struct owner, index))

/* A number that no owner or claim has had. */
int64_t store_new_owner_id(struct store *store);
/* Records this process under a new id, and keeps it alive until the store is closed. */
int64_t store_add_owner(struct store *store, int64_t engine);
void store_remove_owner(struct store *store, int64_t owner);
bool store_get_owner(struct store *store, int64_t id, struct owner *owner);
/* Every struct owner, in the order of ids. One statement reads them all. */
GArray *store_list_owners(struct store *store);
bool store_is_alive(struct store *store, int64_t owner);

/* Slots share out a queue's concurrency. An owner has a row, if only with a count of 0, for each
 * queue in which it holds items: that is how they are found once it is dead. */
void store_set_slots(struct store *store, const char *queue, int64_t owner, int64_t count,
                     int64_t chunk);
void store_remove_slots(struct store *store, const char *queue, int64_t owner);
struct slots {
  char queue[NAME_SIZE];
  int64_t items; /* The most that the slots can be working on. */
};
/* A struct slots for each queue in which the owner has a row. */
GArray *store_list_slots(struct store *store, int64_t owner);
int64_t store_slots_of_engine(struct store *store, int64_t engine);
