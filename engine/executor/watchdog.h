/* watchdog.h: the thread that acts while the Lua thread cannot. It interrupts a job that is past
 * its deadline. It settles a tick that a slow job has stalled, which frees the write lock. And it
 * syncs, so that no job has to. */
#pragma once

#include "executor/executor.h"

/* Call it on the Lua thread. */
struct watchdog *watchdog_start(struct executor *executor);
void watchdog_stop(struct watchdog *watchdog);
/* Says that jobs are about to run. */
void watchdog_begin_tick(struct watchdog *watchdog, int64_t now_us);
/* Has it sync now, and then end the loop's sleep. */
void watchdog_request_sync(struct watchdog *watchdog);
/* Gives the number of the last commit that is on disk. It fails once for each sync that failed. */
bool watchdog_synced(struct watchdog *watchdog, int64_t *commit, struct error *err);
/* Retires a supervised process that has few descriptors left. Any thread may call it. */
void watchdog_check_descriptors(const struct environment *env);
