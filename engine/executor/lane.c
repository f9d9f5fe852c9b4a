/* lane.c: how much of which queue to claim, and starting what was claimed.
 *
 * What is claimed lasts one turn: it either starts in that turn or is handed back. A lane measures
 * its jobs, and claims as many as should take GROUP_US, with a slot for each that is likely to
 * wait. */
#include <math.h>

#include "executor/state.h"
#include "store/owners.h"

#define LARGEST_GROUP 16384
#define GROWTH 8
#define UNMEASURED_JOB_US 500
#define HELP_US SECOND

struct lane *worker_add_lane(struct worker *worker, const char *queue,
                             const struct lane_options *options) {
  struct lane *lane = worker_find_lane(worker, queue);
  if (lane == NULL) {
    lane = g_new(struct lane, 1);
    *lane = (struct lane){.worker = worker, .group = 1, .job_us = UNMEASURED_JOB_US};
    g_strlcpy(lane->queue, queue, sizeof lane->queue);
    g_hash_table_insert(worker->lanes, lane->queue, lane);
  }
  lane->options = *options;
  return lane;
}

void lane_free(void *lane) {
  g_bytes_unref(((struct lane *)lane)->suspension);
  g_free(lane);
}

struct lane *worker_find_lane(const struct worker *worker, const char *queue) {
  return g_hash_table_lookup(worker->lanes, queue);
}

const struct lane_options *lane_options(const struct lane *lane) {
  return &lane->options;
}

const char *lane_queue(const struct lane *lane) {
  return lane->queue;
}

void lane_open(struct lane *lane, struct reach reach, int64_t closes_us, int64_t most_closings) {
  lane->reach = reach;
  lane->closes_us = closes_us;
  lane->most_closings = most_closings;
  if (closes_us > 0) g_clear_pointer(&lane->suspension, g_bytes_unref);
  lane->worker->is_stale = true;
  lane->worker->should_look = true;
}

bool lane_help(struct lane *lane, int64_t last_place) {
  bool suspension_closes = lane->worker->options.default_rest_us == 0;
  if (suspension_closes && lane->suspension != NULL && lane->closes_us == 0) return false;
  int64_t now_us = clock_steady_us();
  lane->help_place = MAX(now_us < lane->help_ends_us ? lane->help_place : 0, last_place);
  lane->help_ends_us = now_us + HELP_US;
  lane->worker->should_look = true;
  return true;
}

GBytes *lane_suspension(const struct lane *lane) {
  return lane->suspension;
}

static bool is_open(const struct lane *lane, int64_t now_us) {
  return (now_us < lane->closes_us && lane->worker->tally->closings <= lane->most_closings) ||
         now_us < lane->help_ends_us;
}

static struct reach reach_of(const struct lane *lane) {
  struct reach reach = lane->reach;
  if (clock_steady_us() < lane->help_ends_us) {
    reach.last_place = MAX(reach.last_place, lane->help_place);
  }
  return reach;
}

int64_t lane_room(struct lane *lane, struct queue_row *row) {
  struct worker *worker = lane->worker;
  if (!is_open(lane, clock_steady_us()) || lane->running >= lane->options.concurrency) return 0;
  /* A lease names a process and not a job. If this one got back an item that it has lost, the old
   * job's ending would release it under the new job. */
  if (lane->stopping > 0) return 0;
  store_get_queue(worker->store, lane->queue, row);
  int64_t room = lane->options.concurrency - (row->slots - lane->slots) - lane->running;
  if (row->paused || row->is_resting || room <= 0) return 0;
  if (lane->options.rate.limit == 0) return room;
  int64_t frees_us = NEVER;
  int64_t allowed = rate_allowance(worker->store, lane->queue, lane->options.rate, row, &frees_us);
  worker->wake_us = MIN(worker->wake_us, frees_us);
  return MIN(room, allowed);
}

/* Visits the lanes whose queues have ready items until `visit` returns true. It starts after the
 * one that did so last, which is what makes queues take turns. */
static bool each_ready_lane(struct worker *worker, bool (*visit)(struct lane *, void *context),
                            void *context, char name[NAME_SIZE]) {
  if (worker->tally->started >= worker->most_starts) return false;
  char start[NAME_SIZE];
  memcpy(start, name, NAME_SIZE);
  for (bool has_wrapped = start[0] == '\0';;) {
    if (!store_next_ready_queue(worker->store, name)) {
      if (has_wrapped) return false;
      has_wrapped = true;
      name[0] = '\0';
      continue;
    }
    if (has_wrapped && start[0] != '\0' && strcmp(name, start) > 0) return false;
    struct lane *lane = worker_find_lane(worker, name);
    if (lane != NULL && visit(lane, context)) return true;
  }
}

static bool could_claim(struct lane *lane, void *unused) {
  struct queue_row row;
  if (lane_room(lane, &row) == 0) return false;
  struct reach reach = reach_of(lane);
  if (reach.last_place == INT64_MAX) return true;
  g_autoptr(GArray) spans = spans_new();
  return store_spans_ready(lane->worker->store, lane->queue, reach, 1, 1, spans);
}

bool lanes_could_claim(struct worker *worker) {
  char name[NAME_SIZE] = "";
  return each_ready_lane(worker, could_claim, NULL, name);
}

static void measure(struct lane *lane) {
  if (lane->started == 0) return;
  lane->job_us = (double)(lane->busy_us + 1) / (double)lane->started;
  lane->wait_share = fmax((double)lane->waited / (double)lane->started, lane->wait_share / 2);
  int64_t most = MIN(LARGEST_GROUP, GROWTH * MAX(lane->started, lane->group / GROWTH));
  lane->group = CLAMP((int64_t)(GROUP_US / lane->job_us), 1, most);
  lane->started = lane->waited = lane->busy_us = 0;
}

static void activate(struct lane *lane) {
  if (!lane->is_active) g_ptr_array_add(lane->worker->active_lanes, lane);
  lane->is_active = true;
}

static bool claim_group(struct lane *lane, void *spent_us) {
  struct worker *worker = lane->worker;
  struct queue_row row;
  int64_t room = lane_room(lane, &row);
  if (room == 0) return false;
  measure(lane);
  int64_t jobs = MIN(lane->group, worker->most_starts - worker->tally->started);
  int64_t slots = CLAMP((int64_t)ceil((double)jobs * lane->wait_share), 1, room);
  if (lane->options.rate.limit > 0) {
    jobs = slots = MIN(jobs, room);
  } else if ((double)jobs * lane->wait_share > (double)slots) {
    jobs = (int64_t)((double)slots / lane->wait_share);
  }

  int64_t chunk = MAX(lane->options.chunk, 1);
  jobs = MIN(jobs, MAX(LARGEST_GROUP / chunk, 1));
  struct claim claim = {lane->queue,  worker->owner, reach_of(lane),
                        jobs * chunk, slots * chunk, lane->options.per_key};
  struct portion portion = {lane, worker->haul.items->len};
  bool goes_on = false;
  int64_t count = claim_lease(worker->store, &claim, &row, &worker->haul, &goes_on);
  if (goes_on) worker->should_look = true;
  if (count == 0) return false;
  portion.stop = worker->haul.items->len;
  g_array_append_val(worker->portions, portion);
  jobs = (count + chunk - 1) / chunk;
  lane->new_slots = MIN(slots, jobs);
  if (lane->options.rate.limit > 0) {
    lane->next_reservation = rate_reserve(worker->store, lane->queue, lane->options.rate, jobs);
  }
  activate(lane);
  worker->should_look = true; /* there may be more */
  return (*(double *)spent_us += (double)jobs * lane->job_us) >= GROUP_US / 2.0;
}

static void settle_rates(struct worker *worker) {
  for (guint i = 0; i < worker->active_lanes->len; i++) {
    struct lane *lane = worker->active_lanes->pdata[i];
    if (lane->reservation.count == 0 || lane->is_rate_settled) continue;
    rate_settle(worker->store, lane->queue, lane->reservation, lane->rated_starts);
    lane->is_rate_settled = true;
  }
}

void lanes_claim(struct worker *worker) {
  settle_rates(worker);
  haul_empty(&worker->haul);
  double spent_us = 0;
  if (!each_ready_lane(worker, claim_group, &spent_us, worker->last_queue)) {
    worker->last_queue[0] = '\0';
  }
}

bool lanes_hold_spare_slots(const struct worker *worker) {
  for (guint i = 0; i < worker->active_lanes->len; i++) {
    const struct lane *lane = worker->active_lanes->pdata[i];
    if (lane->slots != lane->running || lane->reservation.count > 0) return true;
  }
  return false;
}

void lanes_store_slots(struct worker *worker) {
  settle_rates(worker);
  for (guint i = 0; i < worker->active_lanes->len; i++) {
    struct lane *lane = worker->active_lanes->pdata[i];
    lane->next_slots = worker->owner != 0 ? lane->running + lane->new_slots : 0;
    if (lane->next_slots == lane->slots) continue;
    if (lane->next_slots > 0) {
      store_set_slots(worker->store, lane->queue, worker->owner, lane->next_slots,
                      MAX(lane->options.chunk, 1));
    } else {
      store_remove_slots(worker->store, lane->queue, worker->owner);
    }
    if (lane->next_slots > lane->slots) continue;
    struct queue_row row;
    store_get_queue(worker->store, lane->queue, &row);
    if (row.counts[ITEM_READY] > 0) store_announce(worker->store); /* others may want the slots */
  }
}

void lanes_finish(struct worker *worker, bool committed) {
  for (guint i = worker->active_lanes->len; i-- > 0;) {
    struct lane *lane = worker->active_lanes->pdata[i];
    if (committed) lane->slots = lane->next_slots;
    if (committed && (lane->is_rate_settled || lane->next_reservation.count > 0)) {
      lane->reservation = lane->next_reservation;
      lane->rated_starts = 0;
    }
    lane->next_slots = lane->slots;
    lane->new_slots = lane->next_reservation.count = 0;
    lane->is_rate_settled = false;
    lane->is_active = lane->slots > 0 || lane->running > 0;
    if (!lane->is_active) g_ptr_array_remove_index_fast(worker->active_lanes, i);
  }
}

void lanes_forget_slots(struct worker *worker) {
  for (guint i = 0; i < worker->active_lanes->len; i++) {
    struct lane *lane = worker->active_lanes->pdata[i];
    lane->slots = lane->next_slots = 0;
  }
}

void lanes_hand_back(struct worker *worker) {
  for (guint i = 0; i < worker->portions->len; i++) {
    const struct portion *portion = &g_array_index(worker->portions, struct portion, i);
    const struct lane_options *options = &portion->lane->options;
    struct pending pending = {{.owner = worker->pulse->owner,
                               .keeps_turn = options->per_key > 0,
                               .policy = &options->policy,
                               .outcome = OUTCOME_RELEASED}};
    for (size_t next = portion->next; next < portion->stop; next++) {
      pending.ending.ids = (struct range){HAUL_ITEM(&worker->haul, next)->id, 1};
      endings_add(worker, &pending);
    }
  }
  g_array_set_size(worker->portions, 0);
}

/* An item that has crashed a process runs alone, so that it cannot take a chunk down again. */
static struct job *take_job(struct worker *worker, struct portion *portion) {
  struct lane *lane = portion->lane;
  const struct haul *haul = &worker->haul;
  struct job *job = job_new(worker, lane, worker->owner);
  const struct claimed_item *first = HAUL_ITEM(haul, portion->next);
  do {
    job_add_item(job, haul, portion->next++);
  } while ((int64_t)job->facts.count < lane->options.chunk && portion->next < portion->stop &&
           first->crashes + HAUL_ITEM(haul, portion->next)->crashes == 0 &&
           first->batch == HAUL_ITEM(haul, portion->next)->batch);
  job->has_slot = true;
  lane->running++;
  lane->started++;
  lane->rated_starts++;
  worker->tally->started++;
  return job;
}

static bool may_start(const struct worker *worker, const struct portion *portion, int64_t now_us) {
  const struct lane *lane = portion->lane;
  return portion->next < portion->stop && lane->running < lane->slots && !worker->is_stale &&
         now_us - worker->turn_started_us <= TURN_US && worker->pulse->order == ORDER_WORK &&
         is_open(lane, now_us) && worker->tally->started < worker->most_starts &&
         (lane->options.rate.limit == 0 || lane->rated_starts < lane->reservation.count);
}

/* While a job runs, the keeper may hand back all the portions. */
int64_t lanes_start(struct worker *worker, int64_t now_us) {
  for (guint i = 0; i < worker->portions->len;) {
    struct portion *portion = &g_array_index(worker->portions, struct portion, i);
    if (may_start(worker, portion, now_us)) {
      now_us = job_run(take_job(worker, portion), now_us);
    } else {
      i++;
    }
  }
  return now_us;
}
