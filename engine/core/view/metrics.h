/* metrics.h: the counts behind /metrics and the dashboard's charts. store/metrics.h describes each
 * of them. No `visit` here may use the store. */
#pragma once

#include "core/error_group.h"
#include "core/metrics.h"

/* These two take a queue's name, or EVERY_QUEUE. */
int64_t view_ready_count(struct store *store, const char *queue);
void view_minutes(struct store *store, const char *queue, int64_t from_us,
                  void (*visit)(void *context, const struct minute *), void *context);

void view_totals(struct store *store, void (*visit)(void *context, const struct total *),
                 void *context);
void view_recent_jobs(struct store *store, void (*visit)(void *context, const struct recent_jobs *),
                      void *context);
/* Visits the `limit` largest groups of a queue's dead items. */
void view_error_groups(struct store *store, const char *queue, int64_t limit,
                       void (*visit)(void *context, const char *group, int64_t count),
                       void *context);
