/* crew.h: a supervisor's processes as a whole: how many there should be, and what they are told. */
#pragma once

#include "supervisor/process.h"

/* Start it as all zeros. */
struct crew {
  GQueue processes; /* oldest first */
  GQueue notices;   /* of message: every process gets each, until one has stored it */
  int64_t last_notice;
  int64_t last_needed_us; /* the processes beyond the usual number */
};

/* NOLINTBEGIN(bugprone-macro-parentheses): `member` is the name that it declares */
#define EACH_PROCESS(member, crew)                                            \
  for (GList *link = (crew)->processes.head; link != NULL; link = link->next) \
    for (struct process *member = link->data; member != NULL; member = NULL)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Forgets the processes, and leaves them running. */
void crew_clear(struct crew *crew);

/* Copies and numbers the notice. */
void crew_post(struct crew *crew, const struct message *notice);
void crew_forget(struct crew *crew, int64_t number);
/* Sends each process the notices that it lacks, as far as it has room for them. One that has loaded
 * is then told to go, so it stores the crash_reports before it starts a job that may be slow. */
void crew_deliver(struct crew *crew, int listener, const char *address);

int64_t crew_count_helpers(const struct crew *crew);
/* How many processes to start, for `usual` to be at work beside the scout and the helpers. With
 * `may_add`, it asks for one more while all are stuck, and retires those that are spare again. */
int64_t crew_balance(struct crew *crew, const struct process *scout, int64_t usual, bool may_add);
