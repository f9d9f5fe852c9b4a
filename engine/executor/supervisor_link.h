/* berth.h: an executor process's place under its supervisor, as the process sees it. */
#pragma once

#include "executor/executor.h"
#include "supervisor/channel.h"
#include "supervisor/snapshot.h"

/* Memory that all processes of an engine share, and that outlives each of them. */
struct commons {
  struct job_counters counters;
  _Atomic enum order order; /* the last that the supervisor gave to all */
  /* A process sets it to have so many started, and the supervisor counts it down as they end. */
  _Atomic int64_t helpers;
  /* For a command to note how far it has got, so that a crash does not start it over. */
  size_t memo_size;
  char memo[1 << 20];
};

struct berth {
  int64_t engine;
  const struct snapshot *snapshot;
  bool is_scout;  /* the first to load this snapshot, on whose word the others follow */
  bool is_helper; /* one that ends by itself, and is not replaced */
  struct process_status *process_status;
  struct commons *commons;

  /* Set by berth_attach. */
  int listener; /* or -1 */
  char address[NAME_SIZE];

  /* Private. */
  int channel;
  bool may_go;
  struct executor *executor;
  struct poller *poller;
  GQueue reloads; /* of message */
};

/* Prepares a process that has just been forked: it takes its orders from the supervisor, not from
 * the terminal, and dies with it. */
void berth_enter(struct berth *berth, int supervisor);

void berth_refuse(const struct berth *berth, const char *error);

/* Reports that the scripts have loaded, and waits until the supervisor lets this process start.
 * Until berth_detach, the executor stores crash_reports, and has news when a reload has an outcome.
 */
void berth_attach(struct berth *berth, struct executor *executor,
                  const struct engine_settings *settings);
void berth_detach(struct berth *berth);
/* The next such outcome, which the caller stores and then confirms by its number. */
bool berth_take_reload(struct berth *berth, struct message *outcome);

/* Sends one of the messages that carry only a number or a ticket. */
void berth_say(const struct berth *berth, enum message_kind kind, int64_t number);
