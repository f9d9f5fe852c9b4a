#include "supervisor/health.h"

#include "base/clock.h"

/* An idle worker process settles once a second, and one that is stuck or dead is soon replaced. */
#define PATIENCE_S 3

void health_update(struct engine_status *status, struct process_pool *pool) {
  bool has_outage = false;
  EACH_PROCESS(process, pool) {
    if (process->state != PROCESS_WORKING) continue;
    has_outage = has_outage || process->status->has_outage;
    unsigned edges = process->status->settle_edges;
    /* The watchdog settles for a process that is stuck, so that alone proves nothing. Waiting for
     * another writer is healthy, because a long migration is no reason for a restart. */
    bool ticks = (edges != process->health_edges || process->status->is_frozen) &&
                 !process_is_stuck(process);
    process->health_edges = edges;
    if (ticks && process->role == ROLE_WORKER) status->last_tick_us = clock_steady_us();
  }
  status->has_outage = has_outage;
}

const char *health_trouble(const struct engine_status *status) {
  if (status->order != ORDER_WORK) return "the engine is stopping";
  if (status->has_outage) return "the store fails; the engine's log says why";
  if (clock_steady_us() - status->last_tick_us > PATIENCE_S * SECOND) {
    return "no worker process has been free to start a job for " G_STRINGIFY(PATIENCE_S) " s";
  }
  return NULL;
}
