/* A job that crashes its process must be charged, or it would crash one process after another for
 * ever. The other jobs of that process must not be. The dead process cannot store anything, and the
 * supervisor opens no store, so the work is shared like this:
 *
 * 1. Whenever a process starts or resumes a job, it writes the job's items to its status page. The
 *    page is shared with the supervisor, and outlives the process.
 * 2. When the process dies, the supervisor reads the page and makes a crash report. The report has
 *    the cause, and names the culprit if there is one.
 * 3. The supervisor sends the report to every process, as a numbered notice (process_pool.h). A new
 *    process gets the notices before it is told to go, so a slow job cannot keep it from them.
 * 4. A process stores the report in one transaction, which charges the culprit's items, hands back
 *    the dead process's other items with no attempt spent, and releases its locks. Several
 *    processes may do so, since a report changes nothing the second time.
 * 5. That process answers with MESSAGE_STORED, and the supervisor stops sending the report.
 *
 * Commands and other engines recover for a dead process only when its engine has no living one.
 * Otherwise they could hand the culprit's items back before the report had charged them. */
#include "supervisor/crash_report.h"

#include <inttypes.h>
#include <sys/wait.h>

#include "base/clock.h"

/* A program that signals its parent as it starts does so within this time. */
#define LAUNCH_US (250 * MILLISECOND)

/* The culprit is the job that was executing, unless a waiting job is the more likely cause: one
 * that holds much of the memory, or one that has just started a program. */
static struct culprit find_culprit(const struct process *process, int wait_status,
                                   bool is_out_of_memory, int64_t memory_limit) {
  if (process->kill_reason == KILLED_ON_ORDER) return (struct culprit){0};
  const struct process_status *status = process->status;
  bool was_idle = status->culprit.count == 0;
  if (is_out_of_memory) {
    bool holds_much = status->largest_bytes > memory_limit / (was_idle ? 16 : 2);
    return holds_much ? status->largest.culprit : status->culprit;
  }
  bool has_just_launched =
      status->launcher.serial != 0 && clock_steady_us() - status->launched_us < LAUNCH_US;
  return was_idle && WIFSIGNALED(wait_status) && has_just_launched ? status->launcher.culprit
                                                                   : status->culprit;
}

struct crash_report crash_report_make(const struct process *process, int wait_status,
                                      int64_t memory_limit) {
  enum kill_reason reason = process->kill_reason;
  bool is_out_of_memory = reason == KILLED_FOR_MEMORY || process->status->is_out_of_memory;
  struct crash_report report = {
      .pid = process->pid,
      .culprit = find_culprit(process, wait_status, is_out_of_memory, memory_limit),
      .missed_deadline = reason == KILLED_FOR_DEADLINE,
  };
  report.duration_us = clock_steady_us() - report.culprit.started_us;
  /* A process that has crashed may have written anything to its page. */
  report.culprit.count = CLAMP(report.culprit.count, 0, CULPRIT_RANGES);

  char *cause = report.cause;
  size_t size = sizeof report.cause;
  if (is_out_of_memory) {
    g_snprintf(cause, size, "reached memory_limit (%" PRId64 " MiB)", memory_limit >> 20);
  } else if (reason == KILLED_FOR_DEADLINE) {
    g_strlcpy(cause, "was killed, since a job would not stop", size);
  } else if (reason == KILLED_FOR_LOADING) {
    g_snprintf(cause, size, "was killed after %d s; loading only declares things", LONGEST_LOAD_S);
  } else if (reason == KILLED_FOR_SPINNING) {
    g_snprintf(cause, size,
               "was killed after computing for %d s outside any job; does a __gc loop?",
               LONGEST_SPIN_S);
  } else if (WIFSIGNALED(wait_status)) {
    g_snprintf(cause, size, "died of signal %d (%s)", WTERMSIG(wait_status),
               g_strsignal(WTERMSIG(wait_status)));
  } else {
    g_snprintf(cause, size, "exited with status %d", WEXITSTATUS(wait_status));
  }
  return report;
}
