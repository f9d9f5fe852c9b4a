#include "run/berth.h"

#include <poll.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "io/poller.h"

/* A signal handler can reach nothing but a global. */
static struct pulse *own_pulse; /* NOLINT(*-avoid-non-const-global-variables) */

static void retire(int number) {
  enum order working = ORDER_WORK;
  atomic_compare_exchange_strong(&own_pulse->order, &working, ORDER_RETIRE);
}

void berth_enter(struct berth *berth, int supervisor) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != supervisor) _exit(1);
  own_pulse = berth->pulse;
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

void berth_report_loaded(struct berth *berth, const struct engine_settings *settings) {
  channel_send(berth->channel, &(struct message){MESSAGE_LOADED, .settings = *settings}, -1);
  struct message answer;
  while (!channel_receive(berth->channel, &answer, &berth->listener) || answer.kind != MESSAGE_GO) {
    poll(&(struct pollfd){berth->channel, POLLIN}, 1, -1);
  }
  g_strlcpy(berth->address, answer.text, sizeof berth->address);
}

static void confirm_verdict(void *berth, int64_t number) {
  berth_say(berth, MESSAGE_STORED, number);
}

static void hear(void *context, int fd, int events) {
  struct berth *berth = context;
  for (struct message message; channel_receive(fd, &message, NULL);) {
    if (message.kind == MESSAGE_VERDICT) {
      worker_judge(berth->worker, &message.verdict, message.number, confirm_verdict, berth);
    } else if (message.kind == MESSAGE_RELOADED) {
      g_queue_push_tail(&berth->reloads, g_memdup2(&message, sizeof message));
      worker_tell(berth->worker);
    }
  }
}

void berth_attach(struct berth *berth, struct worker *worker) {
  berth->worker = worker;
  berth->poller = poller_new(worker_loop(worker), berth->channel, hear, berth);
  poller_want(berth->poller, UV_READABLE);
  hear(berth, berth->channel, UV_READABLE); /* a verdict comes before the first claim */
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
