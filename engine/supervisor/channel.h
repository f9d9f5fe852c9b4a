/* channel.h: what a supervisor and an executor process say to each other, over a socket pair. */
#pragma once

#include "base/log.h"
#include "executor/status.h"

/* The settings that a supervisor needs. It runs no user code, so an executor reads them for it. */
struct engine_settings {
  int64_t processes;
  int64_t shutdown_timeout_us;
  int64_t memory_limit;
  struct log log;
  char listen[NAME_SIZE]; /* "" for none */
};

enum message_kind {
  /* From an executor. */
  MESSAGE_DECLARED, /* the scripts have run; what is left, such as migrations, may take any time */
  MESSAGE_LOADED,   /* settings */
  MESSAGE_REFUSED,  /* text: why it could not load */
  MESSAGE_RELOAD,   /* ticket: someone has asked for one */
  MESSAGE_FINISHED, /* number: the engine's work is done, and this is its exit status */
  MESSAGE_STORED,   /* number: of a crash_report or an outcome, which need not be sent again */
  MESSAGE_HELP,     /* the commons ask for helpers */
  /* From the supervisor. */
  MESSAGE_GO,           /* text: the address of the listening socket, which comes with it */
  MESSAGE_NUDGE,        /* the order in the process_status has changed */
  MESSAGE_CRASH_REPORT, /* number, crash_report */
  MESSAGE_RELOADED,     /* number, the latest ticket that it answers, and as text its error or "" */
};

struct message {
  enum message_kind kind;
  int64_t number;
  int64_t ticket;
  union {
    struct engine_settings settings;
    struct crash_report crash_report;
    char text[4000];
  };
};

/* Never blocks: fails if the peer is gone or far behind. `passed_fd` is -1 for none. */
bool channel_send(int fd, const struct message *message, int passed_fd);
/* Never blocks. Sets *passed_fd, unless NULL, to the descriptor that came with it or to -1. */
bool channel_receive(int fd, struct message *message, int *passed_fd);
