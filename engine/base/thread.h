/* thread.h: helper threads. */
#pragma once

#include <glib.h>

/* Starts a thread that takes no signals, so that they all reach the one that runs jobs. */
GThread *thread_start(const char *name, GThreadFunc run, void *context);
