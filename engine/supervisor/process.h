/* process.h: one of an engine's processes, as its supervisor sees it. */
#pragma once

#include "supervisor/channel.h"

/* A file that loops in Lua is stopped much sooner, by its own process, which can name the line. */
#define LONGEST_LOAD_S 30
#define LONGEST_SPIN_S 5

/*   LOADING --it reports--> LOADED --it is told to go--> WORKING --a reload, or the end--> RETIRING
 *
 * It may die in any state, and one that is killed goes straight to RETIRING. */
enum process_state { PROCESS_LOADING, PROCESS_LOADED, PROCESS_WORKING, PROCESS_RETIRING };

enum process_role {
  ROLE_WORKER, /* It runs the queues' jobs. */
  ROLE_SERVER, /* It serves HTTP and runs no queue's jobs, so none of them can delay a reply. */
  ROLE_HELPER, /* It works for a command, ends by itself, and is not replaced. */
  ROLES,
};

enum kill_reason {
  NOT_KILLED,
  KILLED_FOR_DEADLINE,
  KILLED_FOR_MEMORY,
  KILLED_FOR_LOADING,
  KILLED_FOR_SPINNING,
  KILLED_ON_ORDER, /* It was no longer wanted, so no job is charged. */
};

struct process {
  pid_t pid;
  int channel;
  enum process_state state;
  struct snapshot *snapshot;
  struct process_status *status;
  int64_t started_us;
  enum process_role role;
  bool has_declared;   /* It has sent MESSAGE_DECLARED. */
  int64_t last_notice; /* The number of the last notice that it was sent. */
  enum kill_reason kill_reason;
  /* These two are from the last time that it was seen doing the engine's work or a job's. */
  unsigned settle_edges;
  int64_t accounted_cpu_us;
  int64_t cpu_us;
  int64_t recent_cpu_us; /* The part of that which it used at work, since the pool last asked. */
  unsigned health_edges; /* What health.c last read in its `settle_edges`. */
};

/* Forks, and returns in both processes. In the child the result's pid is 0, and the rest of `setup`
 * has been filled in. */
struct process *process_fork(struct snapshot *snapshot, struct process_setup *setup,
                             struct error *err);
void process_free(struct process *process);

/* Notes that it has loaded the scripts. */
void process_accept(struct process *process);
/* Tells one that has loaded to start work, and gives a server the listener. It stays PROCESS_LOADED
 * if its channel is full. */
void process_go(struct process *process, int listener, const char *address);
/* Tells it to retire or to halt. One that has not started work is killed instead. */
void process_order(struct process *process, enum order order);
void process_kill(struct process *process, enum kill_reason reason);

/* Interrupts a job that is past its deadline. Kills the process if that does not end the job, if it
 * uses more memory than it may, if its scripts never finish loading, or if it loops outside a job.
 */
void process_enforce_limits(struct process *process, int64_t memory_limit);
/* Whether one job has kept it from doing anything else for a while. */
bool process_is_stuck(const struct process *process);
