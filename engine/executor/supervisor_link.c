#include "executor/supervisor_link.h"

#include <poll.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "io/poller.h"

/* A signal handler can reach nothing but a global. */
static struct process_status *own_status; /* NOLINT(*-avoid-non-const-global-variables) */

static void retire(int number) {
  status_retire(own_status);
}

void berth_enter(struct berth *berth, int supervisor) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != supervisor) _exit(1);
  own_status = berth->process_status;
  berth->listener = -1;
  sigaction(SIGINT, &(struct sigaction){.sa_handler = SIG_IGN}, NULL);
  sigaction(SIGHUP, &(struct sigaction){.sa_handler = SIG_IGN}, NULL);
  sigaction(SIGTERM, &(struct sigaction){.sa_handler = retire, .sa_flags = SA_RESTART}, NULL);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, NULL);
}

void berth_say(const struct berth *berth, enum message_kind kind, int64_t number) {
  channel_send(berth->channel, &(struct message){kind, number, number}, -1);
}

void berth_refuse(const struct berth *berth, const char *error) {
  struct message message = {MESSAGE_REFUSED};
  g_strlcpy(message.text, error, sizeof message.text);
  channel_send(berth->channel, &message, -1);
}

static void confirm_crash_report(void *berth, int64_t number) {
  berth_say(berth, MESSAGE_STORED, number);
}

static void hear(void *context, int fd, int events) {
  struct berth *berth = context;
  struct message message;
  for (int passed_fd; channel_receive(fd, &message, &passed_fd);) {
    if (message.kind == MESSAGE_GO) {
      berth->may_go = true;
      berth->listener = passed_fd;
      g_strlcpy(berth->address, message.text, sizeof berth->address);
    } else if (message.kind == MESSAGE_CRASH_REPORT) {
      executor_judge(berth->executor, &message.crash_report, message.number, confirm_crash_report,
                     berth);
    } else if (message.kind == MESSAGE_RELOADED) {
      g_queue_push_tail(&berth->reloads, g_memdup2(&message, sizeof message));
      executor_tell(berth->executor);
    }
  }
}

void berth_attach(struct berth *berth, struct executor *executor,
                  const struct engine_settings *settings) {
  berth->executor = executor;
  channel_send(berth->channel, &(struct message){MESSAGE_LOADED, .settings = *settings}, -1);
  while (!berth->may_go) {
    poll(&(struct pollfd){berth->channel, POLLIN}, 1, -1);
    hear(berth, berth->channel, UV_READABLE);
  }
  berth->poller = poller_new(executor_loop(executor), berth->channel, hear, berth);
  poller_want(berth->poller, UV_READABLE);
}

void berth_detach(struct berth *berth) {
  g_clear_pointer(&berth->poller, poller_free);
  g_queue_clear_full(&berth->reloads, g_free);
}

bool berth_take_reload(struct berth *berth, struct message *outcome) {
  g_autofree struct message *next = g_queue_pop_head(&berth->reloads);
  if (next != NULL) *outcome = *next;
  return next != NULL;
}
