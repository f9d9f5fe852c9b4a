/* process.h: an executor process, as its supervisor sees it. */
#pragma once

#include <sys/types.h>

#include "supervisor/channel.h"

/*   LOADING --it reports--> LOADED --it is told to go--> WORKING --a reload, or the end--> RETIRING
 *
 * It may die in any of them. */
enum process_state { PROCESS_LOADING, PROCESS_LOADED, PROCESS_WORKING, PROCESS_RETIRING };

enum kill_reason {
  NOT_KILLED,
  KILLED_FOR_DEADLINE,
  KILLED_FOR_MEMORY,
  KILLED_FOR_LOADING,
  KILLED_FOR_SPINNING,
  KILLED_BLAMELESS,
};

struct process {
  pid_t pid;
  int channel;
  enum process_state state;
  struct snapshot *snapshot;
  struct process_status *process_status;
  int64_t started_us;
  bool is_helper;
  bool has_declared; /* see MESSAGE_DECLARED */
  int64_t last_notice;
  enum kill_reason kill_reason;
  unsigned settle_edges;    /* as last seen */
  int64_t accounted_cpu_us; /* what it had used when it was last seen at its work */
};

/* Forks, and fills in the rest of `setup` for the child. Returns in both: the child's has pid 0. */
struct process *process_fork(struct snapshot *snapshot, struct process_setup *setup,
                             struct error *err);
void process_free(struct process *process);

void process_accept(struct process *process);
/* Tells it to start work, to retire or to halt. One that has not started is killed instead. */
void process_release(struct process *process, int listener, const char *address);
void process_order(struct process *process, enum order order);
void process_kill(struct process *process, enum kill_reason reason);

/* Interrupts a job that is past its deadline, and kills the process if that does not end the job,
 * if it uses more memory than it may, if a script never finishes loading, or if one loops outside
 * any job. */
void process_enforce_limits(struct process *process, int64_t memory_limit);
/* Whether one job has kept it from doing anything else for a while. */
bool process_is_stuck(const struct process *process);

/* Once it has ended with that status from waitpid. False if it has taken itself out of the store.
 */
bool process_judge(const struct process *process, int status, int64_t memory_limit,
                   struct crash_report *crash_report);
