#include "supervisor/process.h"

#include <assert.h>
#include <errno.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"

/* A job has this long to unwind after it is interrupted. Then it is taken to be stuck in C. */
#define GRACE_US SECOND
#define STUCK_US (500 * MILLISECOND)
#define SERVER_STUCK_US (100 * MILLISECOND) /* Clients wait for a server. */
#define STOPPING_US (100 * MILLISECOND)

struct process *process_fork(struct snapshot *snapshot, struct process_setup *setup,
                             struct error *err) {
  struct process *process = g_new(struct process, 1);
  *process =
      (struct process){.pid = -1,
                       .snapshot = snapshot_ref(snapshot),
                       .status = mmap(NULL, sizeof(struct process_status), PROT_READ | PROT_WRITE,
                                      MAP_SHARED | MAP_ANONYMOUS, -1, 0),
                       .started_us = clock_steady_us()};
  int ends[2] = {-1, -1};
  if (process->status != MAP_FAILED &&
      socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0) {
    (void)fflush(NULL);
    process->pid = fork();
  }
  if (process->pid < 0) {
    error_set(err, ERROR_OUTSIDE, "cannot start a process: %s", g_strerror(errno));
  }
  bool is_child = process->pid == 0;
  process->channel = ends[is_child];
  if (ends[!is_child] >= 0) close(ends[!is_child]);
  if (is_child) {
    setup->snapshot = snapshot;
    setup->process_status = process->status;
    setup->channel = process->channel;
  }
  if (process->pid < 0) g_clear_pointer(&process, process_free);
  return process;
}

void process_free(struct process *process) {
  if (process->channel >= 0) close(process->channel);
  if (process->status != MAP_FAILED) munmap(process->status, sizeof *process->status);
  snapshot_unref(process->snapshot);
  g_free(process);
}

static void move(struct process *process, enum process_state to) {
  assert(to >= process->state);
  process->state = to;
}

void process_accept(struct process *process) {
  move(process, PROCESS_LOADED);
}

void process_go(struct process *process, int listener, const char *address) {
  assert(process->state == PROCESS_LOADED);
  struct message go = {MESSAGE_GO};
  g_strlcpy(go.text, address != NULL ? address : "", sizeof go.text);
  int passed_fd = process->role == ROLE_SERVER ? listener : -1;
  if (channel_send(process->channel, &go, passed_fd)) move(process, PROCESS_WORKING);
}

void process_kill(struct process *process, enum kill_reason reason) {
  assert(process->pid > 0 && reason != NOT_KILLED);
  if (process->kill_reason == NOT_KILLED) process->kill_reason = reason;
  kill(process->pid, SIGKILL);
  move(process, PROCESS_RETIRING);
}

void process_order(struct process *process, enum order order) {
  assert(order != ORDER_WORK);
  if (process->state < PROCESS_WORKING) process_kill(process, KILLED_ON_ORDER);
  if (order < process->status->order) return;
  process->status->order = order;
  channel_send(process->channel, &(struct message){MESSAGE_NUDGE}, -1);
  if (order == ORDER_HALT) kill(process->pid, INTERRUPT_SIGNAL);
  move(process, PROCESS_RETIRING);
}

struct usage {
  int64_t cpu_us;
  int64_t resident_bytes;
};

/* The fields are numbered as in proc(5). The second is a name in brackets, and may hold spaces. */
static struct usage read_usage(pid_t pid) {
  enum { FIRST = 2, USER_TICKS = 14, SYSTEM_TICKS = 15, RESIDENT_PAGES = 24 };
  char path[32];
  g_snprintf(path, sizeof path, "/proc/%d/stat", pid);
  g_autofree char *text = NULL;
  const char *at = g_file_get_contents(path, &text, NULL, NULL) ? strrchr(text, ')') : NULL;
  int64_t fields[RESIDENT_PAGES + 1] = {0};
  for (int i = FIRST; i <= RESIDENT_PAGES && at != NULL; i++, at = strchr(at + 1, ' ')) {
    fields[i] = g_ascii_strtoll(at, NULL, 10);
  }
  return (struct usage){(fields[USER_TICKS] + fields[SYSTEM_TICKS]) * SECOND / sysconf(_SC_CLK_TCK),
                        fields[RESIDENT_PAGES] * sysconf(_SC_PAGESIZE)};
}

/* A __gc finalizer can run between jobs, where no deadline holds. Only time on a core counts, so
 * that a process which is stopped, or writes to a full pipe, is left alone. */
static bool is_spinning(struct process *process, int64_t cpu_us) {
  unsigned edges = process->status->settle_edges;
  if (process->state < PROCESS_WORKING || process->status->busy_since_us != 0 || edges % 2 == 1 ||
      edges != process->settle_edges) {
    process->settle_edges = edges;
    process->accounted_cpu_us = cpu_us;
  }
  return cpu_us - process->accounted_cpu_us > LONGEST_SPIN_S * SECOND;
}

/* The job may end at the last moment, and another take its place. So the process is stopped, and
 * its page read again, before it is killed. A process that is deep in the kernel may not stop at
 * all, so the wait for that is bounded. */
static void kill_if_overdue(struct process *process) {
  kill(process->pid, SIGSTOP);
  int64_t until_us = clock_steady_us() + STOPPING_US;
  siginfo_t change = {0};
  while (waitid(P_PID, (id_t)process->pid, &change, WSTOPPED | WEXITED | WNOWAIT | WNOHANG) == 0 &&
         change.si_pid == 0 && clock_steady_us() < until_us) {
    g_usleep(MILLISECOND);
  }
  if (status_overdue_us(process->status, clock_steady_us()) > GRACE_US) {
    process_kill(process, KILLED_FOR_DEADLINE);
  } else {
    kill(process->pid, SIGCONT);
  }
}

void process_enforce_limits(struct process *process, int64_t memory_limit) {
  if (process->kill_reason != NOT_KILLED) return;
  int64_t overdue_us = status_overdue_us(process->status, clock_steady_us());
  struct usage usage = read_usage(process->pid);
  if (process->state == PROCESS_WORKING) process->recent_cpu_us += usage.cpu_us - process->cpu_us;
  process->cpu_us = usage.cpu_us;
  if (usage.resident_bytes > memory_limit) {
    process_kill(process, KILLED_FOR_MEMORY);
  } else if (!process->has_declared &&
             clock_steady_us() - process->started_us > LONGEST_LOAD_S * SECOND) {
    process_kill(process, KILLED_FOR_LOADING);
  } else if (is_spinning(process, usage.cpu_us)) {
    process_kill(process, KILLED_FOR_SPINNING);
  } else if (overdue_us > GRACE_US) {
    kill_if_overdue(process);
  } else if (overdue_us >= 0) {
    kill(process->pid, INTERRUPT_SIGNAL);
  }
}

bool process_is_stuck(const struct process *process) {
  int64_t since_us = process->status->busy_since_us;
  int64_t limit_us = process->role == ROLE_SERVER ? SERVER_STUCK_US : STUCK_US;
  return since_us != 0 && !process->status->is_frozen && clock_steady_us() - since_us > limit_us;
}
