#include "executor/supervisor_link.h"

#include <poll.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "io/poller.h"

/* A signal handler can reach nothing but a global. */
static struct supervisor_link *own_link; /* NOLINT(*-avoid-non-const-global-variables) */

static void retire(int number) {
  own_link->terminated_us = clock_steady_us();
  status_retire(own_link->setup.process_status);
}

void supervisor_link_open(struct supervisor_link *link, const struct process_setup *setup) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != setup->supervisor) _exit(1);
  *link = (struct supervisor_link){.setup = *setup, .listener = -1};
  own_link = link;
  sigaction(SIGINT, &(struct sigaction){.sa_handler = SIG_IGN}, NULL);
  sigaction(SIGHUP, &(struct sigaction){.sa_handler = SIG_IGN}, NULL);
  sigaction(SIGTERM, &(struct sigaction){.sa_handler = retire, .sa_flags = SA_RESTART}, NULL);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, NULL);
}

void supervisor_link_say(const struct supervisor_link *link, enum message_kind kind,
                         int64_t number) {
  channel_send(link->setup.channel, &(struct message){kind, number, number}, -1);
}

void supervisor_link_refuse(const struct supervisor_link *link, const char *error) {
  struct message message = {MESSAGE_REFUSED};
  g_strlcpy(message.text, error, sizeof message.text);
  channel_send(link->setup.channel, &message, -1);
}

static void confirm_crash_report(void *link, int64_t number) {
  supervisor_link_say(link, MESSAGE_STORED, number);
}

static void read_messages(void *context, int fd, int events) {
  struct supervisor_link *link = context;
  struct message message;
  for (int passed_fd; channel_receive(fd, &message, &passed_fd);) {
    if (message.kind == MESSAGE_GO) {
      link->may_go = true;
      link->listener = passed_fd;
      g_strlcpy(link->address, message.text, sizeof link->address);
    } else if (message.kind == MESSAGE_CRASH_REPORT) {
      executor_report_crash(link->executor, &message.crash_report, message.number,
                            confirm_crash_report, link);
    } else if (message.kind == MESSAGE_RELOADED) {
      g_queue_push_tail(&link->reloads, g_memdup2(&message, sizeof message));
      executor_notify(link->executor);
    }
  }
}

void supervisor_link_attach(struct supervisor_link *link, struct executor *executor,
                            const struct engine_settings *settings) {
  link->executor = executor;
  channel_send(link->setup.channel, &(struct message){MESSAGE_LOADED, .settings = *settings}, -1);
  while (!link->may_go) {
    poll(&(struct pollfd){link->setup.channel, POLLIN}, 1, -1);
    read_messages(link, link->setup.channel, UV_READABLE);
  }
  link->poller = poller_new(executor_loop(executor), link->setup.channel, read_messages, link);
  poller_want(link->poller, UV_READABLE);
}

void supervisor_link_detach(struct supervisor_link *link) {
  g_clear_pointer(&link->poller, poller_free);
  g_queue_clear_full(&link->reloads, g_free);
}

bool supervisor_link_take_reload(struct supervisor_link *link, struct message *outcome) {
  g_autofree struct message *next = g_queue_pop_head(&link->reloads);
  if (next != NULL) *outcome = *next;
  return next != NULL;
}
