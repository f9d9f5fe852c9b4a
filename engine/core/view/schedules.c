#include "core/view/schedules.h"

void view_task(struct store *store, const char *name, struct task_row *row) {
  store_get_task(store, name, row);
}

void view_runs(struct store *store, const char *name, int64_t limit,
               void (*visit)(void *context, const struct task_run *), void *context) {
  store_each_run(store, name, limit, visit, context);
}

void view_schedule(struct store *store, const char *name, GArray *schedules, GStringChunk *memory) {
  store_get_schedule(store, name, schedules, memory);
}

void view_schedules(struct store *store, const char *after, int64_t limit, GArray *schedules,
                    GStringChunk *memory) {
  store_list_schedules(store, after, limit, schedules, memory);
}
