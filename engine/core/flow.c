#include "core/flow.h"

#include "base/clock.h"

struct flow_room flow_room(struct store *store, const char *queue, const struct flow_limits *limits,
                           const struct queue_row *row, int64_t unused_slots) {
  if (row->paused) return (struct flow_room){0, 0, BLOCKED_BY_PAUSE, NEVER};
  if (row->is_suspended) return (struct flow_room){0, 0, BLOCKED_BY_SUSPENSION, NEVER};
  struct flow_room room = {limits->concurrency - row->slots + unused_slots, INT64_MAX,
                           .frees_us = NEVER};
  if (room.jobs <= 0) return (struct flow_room){0, 0, BLOCKED_BY_CONCURRENCY, NEVER};
  if (limits->rate.limit == 0) return room;
  room.starts = rate_allowance(store, queue, limits->rate, row, &room.frees_us);
  room.jobs = MIN(room.jobs, room.starts);
  if (room.jobs == 0) room.block = BLOCKED_BY_RATE;
  return room;
}
