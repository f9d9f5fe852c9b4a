/* supervisor_link.h: a process's end of the channel to its supervisor.
 * supervisor/channel.h lists the messages, and supervisor/supervisor.c explains their order. */
#pragma once

#include "executor/executor.h"
#include "supervisor/channel.h"

struct supervisor_link {
  struct process_setup setup;
  /* When this process last got SIGTERM, or 0. The supervisor never sends that signal. */
  _Atomic int64_t terminated_us;

  /* supervisor_link_attach sets these two. */
  int listener; /* The socket to serve HTTP on. It is -1 unless this is a server process. */
  char address[NAME_SIZE]; /* It is empty unless the engine listens. */

  /* The rest is private. */
  bool may_go;
  struct executor *executor;
  struct poller *poller;
  GQueue reloads; /* It holds the MESSAGE_RELOADED messages that nobody has taken yet. */
};

/* Call it first in a process that has just been forked. From then on the process dies with its
 * supervisor, ignores the terminal's signals, and retires on SIGTERM. */
void supervisor_link_open(struct supervisor_link *link, const struct process_setup *setup);

/* Reports why the scripts did not load. */
void supervisor_link_refuse(const struct supervisor_link *link, const char *error);

/* Reports that the scripts have loaded, and waits until the supervisor lets this process start.
 * Until supervisor_link_detach, the executor stores the crash reports that arrive, and returns to
 * its caller when the outcome of a reload does. */
void supervisor_link_attach(struct supervisor_link *link, struct executor *executor,
                            const struct engine_settings *settings);
void supervisor_link_detach(struct supervisor_link *link);
/* Takes the next outcome of a reload. The caller stores it, and then sends MESSAGE_STORED. */
bool supervisor_link_take_reload(struct supervisor_link *link, struct message *outcome);

/* Sends one of the messages that carry only a number or a ticket. */
void supervisor_link_say(const struct supervisor_link *link, enum message_kind kind,
                         int64_t number);
