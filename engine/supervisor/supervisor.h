/* supervisor.h: the process that keeps an engine's executor processes going.
 *
 * It opens no store and runs no user code, so nothing that a job does can stop it. A reload forks
 * one canary from a new snapshot; only once that has loaded do the old processes retire. */
#pragma once

#include "supervisor/channel.h"

struct supervisor_options {
  const char *dir;
  bool watches;
  bool is_service; /* `run`: it reloads, and adds a process when all are stuck */
  bool is_endless; /* It runs until it is told to stop, and never waits for the log's reader. */
  struct log log;  /* until the scripts say otherwise */
  /* The life of an executor process. It must not return. */
  void (*run_process)(void *context, const struct process_setup *setup);
  void *context;
};

/* Returns when a signal or a process has ended the engine, with the exit status that the process
 * gave. If none did, that is 0 for a service, and 1 for a command, whose work was cut short. Fails
 * if the scripts do not load; `refusal` then has all of the reason. */
bool supervisor_run(const struct supervisor_options *options, int *status, GString *refusal);
