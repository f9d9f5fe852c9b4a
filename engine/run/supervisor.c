#include "run/supervisor.h"

#include <errno.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "io/listen.h"
#include "run/process.h"

#define TICK_US (100 * MILLISECOND)
#define HALT_US SECOND          /* for halted processes to hand their jobs back */
#define RESTART_PAUSE_US SECOND /* after a process that failed with no job to blame */
#define SPARE_US (5 * SECOND)   /* before a process that was added is retired again */
#define MOST_EXTRA_PROCESSES 64

struct supervisor {
  const struct supervisor_options *options;
  struct engine_settings settings;
  struct berth berth; /* what every process's starts from */
  int signals;
  GPtrArray *processes;
  int64_t next_start_us;
  int64_t last_needed_us; /* the extra processes */

  struct snapshot *snapshot; /* the last good one; NULL until one has loaded */
  struct snapshot *tried;    /* the last one, good or not */
  struct process *scout;
  struct watch *watch;
  int64_t look_us; /* when to look for changes */
  int64_t ticket;

  int listener;
  char *address;

  GQueue notices; /* of message: sent to every process, until one has stored it */
  int64_t last_notice;

  enum order order;
  int64_t escalates_us;
  int status;
  GString *refusal;
};

#define EACH_PROCESS(process, supervisor)                                            \
  for (struct process **each = (struct process **)(supervisor)->processes->pdata,    \
                      **stop = each + (supervisor)->processes->len, *process = NULL; \
       each != stop && (process = *each) != NULL; each++)

static void close_descriptors(struct supervisor *supervisor) {
  g_ptr_array_set_size(supervisor->processes, 0);
  g_clear_pointer(&supervisor->watch, watch_free);
  if (supervisor->listener >= 0) close(supervisor->listener);
  if (supervisor->signals >= 0) close(supervisor->signals);
}

static struct process *start_process(struct supervisor *supervisor, struct snapshot *snapshot,
                                     struct error *err) {
  struct berth berth = supervisor->berth;
  berth.is_scout = snapshot != supervisor->snapshot;
  struct process *process = process_fork(snapshot, &berth, err);
  if (process != NULL && process->pid == 0) {
    close_descriptors(supervisor);
    supervisor->options->run_process(supervisor->options->context, &berth);
    abort();
  }
  if (process != NULL) g_ptr_array_add(supervisor->processes, process);
  return process;
}

static void post(struct supervisor *supervisor, struct message *notice) {
  notice->number = ++supervisor->last_notice;
  g_queue_push_tail(&supervisor->notices, g_memdup2(notice, sizeof *notice));
  EACH_PROCESS(process, supervisor) {
    if (process->state == PROCESS_WORKING) channel_send(process->channel, notice, -1);
  }
}

static void forget_notice(struct supervisor *supervisor, int64_t number) {
  for (GList *link = supervisor->notices.head; link != NULL; link = link->next) {
    if (((struct message *)link->data)->number != number) continue;
    g_free(link->data);
    g_queue_delete_link(&supervisor->notices, link);
    return;
  }
}

static void give_order(struct supervisor *supervisor, enum order order) {
  if (order <= supervisor->order) return;
  supervisor->order = order;
  supervisor->scout = NULL;
  supervisor->escalates_us =
      clock_steady_us() +
      (order == ORDER_HALT ? HALT_US : supervisor->settings.shutdown_timeout_us);
  if (supervisor->listener >= 0) close(supervisor->listener);
  supervisor->listener = -1;
  EACH_PROCESS(process, supervisor) process_order(process, order);
}

/* Reloading. */

static void conclude_reload(struct supervisor *supervisor, const char *error) {
  struct message outcome = {MESSAGE_RELOADED, .ticket = supervisor->ticket};
  g_strlcpy(outcome.text, error, sizeof outcome.text);
  supervisor->scout = NULL;
  post(supervisor, &outcome);
}

static void refuse(struct supervisor *supervisor, const char *error) {
  if (supervisor->scout != NULL) process_kill(supervisor->scout, KILLED_BLAMELESS);
  if (supervisor->snapshot == NULL) {
    g_string_assign(supervisor->refusal, error);
    give_order(supervisor, ORDER_HALT);
    return;
  }
  log_format(&supervisor->settings.log, LOG_ERROR,
             "reload refused, so the last good scripts keep running: %s", error);
  conclude_reload(supervisor, error);
}

static void reload(struct supervisor *supervisor, bool only_if_changed) {
  if (supervisor->order != ORDER_WORK) return;
  struct error err;
  struct snapshot *snapshot = snapshot_take(supervisor->options->dir, supervisor->watch, &err);
  if (only_if_changed && (snapshot == NULL ? supervisor->tried == NULL
                                           : snapshot_equal(snapshot, supervisor->tried))) {
    snapshot_unref(snapshot);
    return;
  }
  snapshot_unref(supervisor->tried);
  supervisor->tried = snapshot;
  if (supervisor->scout != NULL) process_kill(supervisor->scout, KILLED_BLAMELESS);
  supervisor->scout = snapshot != NULL ? start_process(supervisor, snapshot, &err) : NULL;
  if (supervisor->scout == NULL) refuse(supervisor, err.message);
}

static bool open_listener(struct supervisor *supervisor, const char *wanted, struct error *err) {
  if (strcmp(wanted, supervisor->settings.listen) == 0) return true;
  char *address = NULL;
  int listener = wanted[0] != '\0' ? listen_open(wanted, &address, err) : -1;
  if (wanted[0] != '\0' && listener < 0) return false;
  if (supervisor->listener >= 0) close(supervisor->listener);
  g_free(supervisor->address);
  supervisor->listener = listener;
  supervisor->address = address;
  return true;
}

static void release(struct supervisor *supervisor, struct process *process) {
  process_release(process, supervisor->listener, supervisor->address);
  for (GList *link = supervisor->notices.head; link != NULL; link = link->next) {
    channel_send(process->channel, link->data, -1);
  }
}

static void accept_scout(struct supervisor *supervisor, const struct engine_settings *settings) {
  struct process *scout = supervisor->scout;
  struct error err;
  if (!open_listener(supervisor, settings->listen, &err)) {
    refuse(supervisor, err.message);
    return;
  }
  supervisor->settings = *settings;
  if (supervisor->snapshot != NULL) log_format(&settings->log, LOG_INFO, "reloaded the scripts");
  snapshot_unref(supervisor->snapshot);
  supervisor->snapshot = snapshot_ref(scout->snapshot);
  supervisor->next_start_us = 0;
  EACH_PROCESS(process, supervisor) {
    if (process != scout) process_order(process, ORDER_RETIRE);
  }
  if (supervisor->options->is_service) conclude_reload(supervisor, "");
  supervisor->scout = NULL;
  release(supervisor, scout);
}

/* Looking after the processes. */

static void hear_refusal(struct supervisor *supervisor, struct process *process,
                         const char *error) {
  if (process == supervisor->scout) {
    refuse(supervisor, error);
    return;
  }
  log_format(&supervisor->settings.log, LOG_ERROR, "a process could not start: %s", error);
  process_kill(process, KILLED_BLAMELESS);
  supervisor->next_start_us = clock_steady_us() + RESTART_PAUSE_US;
  if (supervisor->options->is_service) return;
  supervisor->status = 1;
  give_order(supervisor, ORDER_RETIRE);
}

static void hear(struct supervisor *supervisor, struct process *process,
                 const struct message *message) {
  bool is_loading = process->state == PROCESS_LOADING;
  if (message->kind == MESSAGE_LOADED && process == supervisor->scout) {
    accept_scout(supervisor, &message->settings);
  } else if (message->kind == MESSAGE_LOADED && is_loading) {
    release(supervisor, process);
  } else if (message->kind == MESSAGE_REFUSED && is_loading) {
    hear_refusal(supervisor, process, message->text);
  } else if (message->kind == MESSAGE_RELOAD && message->ticket > supervisor->ticket) {
    supervisor->ticket = message->ticket;
    reload(supervisor, false);
  } else if (message->kind == MESSAGE_STORED) {
    forget_notice(supervisor, message->number);
  } else if (message->kind == MESSAGE_FINISHED) {
    supervisor->status = MAX(supervisor->status, (int)message->number);
    give_order(supervisor, ORDER_RETIRE);
  }
}

static void hear_all(struct supervisor *supervisor, struct process *process) {
  for (struct message message; channel_receive(process->channel, &message, NULL);) {
    hear(supervisor, process, &message);
  }
}

static void bury(struct supervisor *supervisor, struct process *process, int status) {
  struct message notice = {MESSAGE_VERDICT};
  const struct verdict *verdict = &notice.verdict;
  bool has_left_things =
      process_judge(process, status, supervisor->settings.memory_limit, &notice.verdict);
  if (process == supervisor->scout) {
    supervisor->scout = NULL;
    g_autofree char *error =
        g_strconcat("the process that loaded the scripts ", verdict->cause, NULL);
    refuse(supervisor, error);
  } else if (process->kill_reason != KILLED_BLAMELESS && (has_left_things || status != 0)) {
    log_format(&supervisor->settings.log, LOG_WARN, "process %d %s", process->pid, verdict->cause);
    supervisor->berth.commons->crashes++;
    if (verdict->blame.count == 0 && clock_steady_us() - process->started_us < TICK_US) {
      supervisor->next_start_us = clock_steady_us() + TICK_US;
    }
  }
  g_ptr_array_remove(supervisor->processes, process);
  if (has_left_things) post(supervisor, &notice);
}

static void reap(struct supervisor *supervisor) {
  for (guint i = supervisor->processes->len; i-- > 0;) {
    struct process *process = supervisor->processes->pdata[i];
    siginfo_t ended = {0};
    waitid(P_PID, (id_t)process->pid, &ended, WEXITED | WNOHANG | WNOWAIT);
    if (ended.si_pid == 0) continue;
    hear_all(supervisor, process); /* while its pid is still its own */
    int status;
    waitpid(process->pid, &status, 0);
    bury(supervisor, process, status);
  }
}

static void keep_numbers(struct supervisor *supervisor, int64_t now_us) {
  if (supervisor->order != ORDER_WORK || supervisor->snapshot == NULL) return;
  int64_t count = 0;
  int64_t free_count = 0;
  struct process *spare = NULL;
  EACH_PROCESS(process, supervisor) {
    if (process->state == PROCESS_RETIRING || process == supervisor->scout) continue;
    if (process->pulse->order != ORDER_WORK) { /* someone has sent it SIGTERM */
      process_order(process, ORDER_RETIRE);
      continue;
    }
    count++;
    if (process_is_stuck(process)) continue;
    free_count++;
    spare = process;
  }
  int64_t wanted = supervisor->settings.processes;
  if (free_count < 2) supervisor->last_needed_us = now_us;
  if (count > wanted && now_us - supervisor->last_needed_us > SPARE_US) {
    process_order(spare, ORDER_RETIRE);
  }
  if (supervisor->options->is_service && free_count == 0 && count >= wanted) {
    wanted = MIN(count + 1, wanted + MOST_EXTRA_PROCESSES);
  }
  for (struct error err; count < wanted && now_us >= supervisor->next_start_us; count++) {
    if (start_process(supervisor, supervisor->snapshot, &err) != NULL) continue;
    log_format(&supervisor->settings.log, LOG_ERROR, "%s", err.message);
    supervisor->next_start_us = now_us + RESTART_PAUSE_US;
  }
}

/* Events. */

static void read_signals(struct supervisor *supervisor) {
  for (struct signalfd_siginfo signal; read(supervisor->signals, &signal, sizeof signal) > 0;) {
    if (signal.ssi_signo == SIGCHLD) {
      reap(supervisor);
    } else if (signal.ssi_signo == SIGHUP && supervisor->options->is_service) {
      reload(supervisor, false);
    } else {
      if (supervisor->order == ORDER_WORK && supervisor->options->is_service) {
        log_format(&supervisor->settings.log, LOG_INFO,
                   "stopping once the running jobs end; signal again to hand them back now");
      }
      give_order(supervisor, supervisor->order == ORDER_WORK ? ORDER_RETIRE : ORDER_HALT);
    }
  }
}

/* No event tells of a link above the directory that now leads elsewhere, so this asks. */
static bool dir_has_moved(const struct supervisor *supervisor) {
  char real[PATH_MAX];
  bool exists = realpath(supervisor->options->dir, real) != NULL;
  return exists && (supervisor->tried == NULL || strcmp(real, supervisor->tried->dir) != 0);
}

static void follow_changes(struct supervisor *supervisor, int64_t now_us) {
  if (supervisor->watch == NULL) return;
  int64_t quiet_us = watch_read(supervisor->watch, SCRIPT_ENDING);
  if (quiet_us >= 0) supervisor->look_us = now_us + quiet_us;
  if (now_us < supervisor->look_us && (supervisor->look_us < NEVER || !dir_has_moved(supervisor))) {
    return;
  }
  supervisor->look_us = NEVER;
  reload(supervisor, true);
}

static void escalate(struct supervisor *supervisor, int64_t now_us) {
  if (supervisor->order == ORDER_WORK || now_us < supervisor->escalates_us) return;
  if (supervisor->order == ORDER_HALT) {
    EACH_PROCESS(process, supervisor) process_kill(process, KILLED_BLAMELESS);
  }
  give_order(supervisor, ORDER_HALT);
}

static void wait_for_events(const struct supervisor *supervisor) {
  g_autofree struct pollfd *fds = g_new(struct pollfd, supervisor->processes->len + 2);
  nfds_t count = 0;
  fds[count++] = (struct pollfd){supervisor->signals, POLLIN};
  if (supervisor->watch != NULL)
    fds[count++] = (struct pollfd){watch_fd(supervisor->watch), POLLIN};
  EACH_PROCESS(process, supervisor) fds[count++] = (struct pollfd){process->channel, POLLIN};
  int64_t wait_us = CLAMP(supervisor->look_us - clock_steady_us(), 0, TICK_US);
  poll(fds, count, (int)((wait_us + MILLISECOND - 1) / MILLISECOND));
}

static void supervise(struct supervisor *supervisor) {
  reload(supervisor, false);
  while (supervisor->order == ORDER_WORK || supervisor->processes->len > 0) {
    wait_for_events(supervisor);
    for (guint i = 0; i < supervisor->processes->len; i++) {
      hear_all(supervisor, supervisor->processes->pdata[i]);
    }
    read_signals(supervisor);
    int64_t now_us = clock_steady_us();
    follow_changes(supervisor, now_us);
    EACH_PROCESS(process, supervisor) {
      process_enforce_limits(process, supervisor->settings.memory_limit);
    }
    keep_numbers(supervisor, now_us);
    escalate(supervisor, now_us);
  }
}

static bool prepare(struct supervisor *supervisor, struct error *err) {
  sigset_t signals;
  sigemptyset(&signals);
  static const int handled[] = {SIGTERM, SIGINT, SIGHUP, SIGCHLD};
  for (size_t i = 0; i < G_N_ELEMENTS(handled); i++) sigaddset(&signals, handled[i]);
  sigprocmask(SIG_BLOCK, &signals, NULL);
  sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL, .sa_flags = SA_NOCLDSTOP}, NULL);
  supervisor->signals = signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);
  supervisor->berth.commons =
      mmap(NULL, sizeof(struct commons), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (supervisor->signals < 0 || supervisor->berth.commons == MAP_FAILED) {
    return error_set(err, ERROR_OUTSIDE, "cannot start the engine: %s", g_strerror(errno));
  }
  g_autoptr(GRand) random = g_rand_new(); /* not the global one, which every fork would repeat */
  supervisor->berth.engine = ((int64_t)g_rand_int(random) << 20 | getpid()) + 1;
  return !supervisor->options->watches || (supervisor->watch = watch_new(err)) != NULL;
}

bool supervisor_run(const struct supervisor_options *options, int *status, GString *refusal) {
  struct supervisor supervisor = {
      .options = options,
      .settings = {.memory_limit = INT64_MAX, .log = options->log},
      .processes = g_ptr_array_new_with_free_func((GDestroyNotify)process_free),
      .look_us = NEVER,
      .listener = -1,
      .refusal = refusal,
  };
  struct error err;
  if (prepare(&supervisor, &err)) {
    supervise(&supervisor);
  } else {
    g_string_assign(refusal, err.message);
  }
  close_descriptors(&supervisor);
  g_queue_clear_full(&supervisor.notices, g_free);
  g_free(supervisor.address);
  snapshot_unref(supervisor.tried);
  snapshot_unref(supervisor.snapshot);
  g_ptr_array_unref(supervisor.processes);
  if (supervisor.berth.commons != MAP_FAILED)
    munmap(supervisor.berth.commons, sizeof(struct commons));
  *status = supervisor.status;
  return refusal->len == 0;
}
