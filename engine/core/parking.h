/* parking.h: items that wait for a time, a signal, their children or a permit, in no process.
 *
 * A job parks by ending with a request. The ending makes the item PARKED, and in the same
 * transaction puts it in line or pushes its children, so nothing can happen in between. The item
 * itself holds what it waits for.
 *
 * Whatever makes the item leave that state, saving it takes it out of its lines, cancels the
 * children that it still waits for, and stores the answer as one of its notes. The next job runs
 * from the top, and finds the answer there under the name that the last job chose. */
#pragma once

#include "store/items.h"

/* The numbers are stored. */
enum parking_kind { PARKED_FOR_TIME, PARKED_FOR_SIGNAL, PARKED_FOR_CHILDREN, PARKED_FOR_PERMIT };
extern const char *const parking_kind_names[]; /* The list ends with NULL. */

/* What an item waits for. It borrows its bytes. */
struct parking {
  enum parking_kind kind;
  struct bytes note;    /* The name of the note that gets the answer. */
  struct bytes subject; /* The signals' names, one to a line; the children's queue; or the limit. */
  int64_t number;       /* Where this call stands among those that the item remembers. */
  int64_t since_us;
  int64_t due_us; /* 0 if it waits without end. */
  int64_t count;  /* How many children the call has in all, or how many permits the limit has. */
  int64_t per_us; /* The limit's window. */
  int64_t ticket; /* The first of its tickets, one for each line. */
  int64_t left;   /* How many of its children have yet to end. */
  struct bytes children; /* A message with the first id and the count of each run of them. */
};

struct parking parking_of(const struct item *item);
/* Gives an item of the selection a copy of that. */
void parking_set(struct selection *selection, struct item *item, const struct parking *parking);
/* Appends each line of the subject to an array of struct bytes. */
void parking_add_names(struct bytes subject, GArray *names);

/* Writes a note that answers the call. It is a list of the call's number, its times and its count,
 * whether the wait is over, and then the name and the data of what came, which may be none. */
struct bytes parking_write_answer(GString *note, const struct parking *parking, bool is_over,
                                  struct bytes name, struct bytes data);
/* Makes a parked item of the selection ready, with that answer. */
void parking_wake(struct selection *selection, struct item *item, const struct parking *parking,
                  struct bytes name, struct bytes data);

/* The names of the notes that hold failures start so. A retry by hand removes them. */
#define FAILURE_NOTES "@failed"

/* What a job asks for. It is an atomic rc box, which the job's ending shares. */
struct park_request {
  struct parking parking;
  GArray *children; /* An array of struct item, or NULL. Each has its position. */
  GStringChunk *bytes;
};
struct park_request *park_request_new(void);
void park_request_unref(struct park_request *request);
/* A copy that lasts as long as the request. */
struct bytes park_request_copy(struct park_request *request, struct bytes bytes);

struct parked_item {
  struct item *item;
  const struct park_request *request;
};
/* Parks an array of parked_item, which belong to the selection. The caller saves that. */
void parking_begin(struct store *store, struct selection *selection, const GArray *parked);
/* Does what order_save does, and what the changes mean for parked items and for parents. */
void parking_save(struct store *store, struct selection *selection);
