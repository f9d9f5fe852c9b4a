/* consumer.c: how much of which queue to claim, and starting what was claimed.
 *
 * What is claimed lasts one turn: it either starts in that turn or is handed back. A consumer
 * measures its jobs, and claims as many as should take GROUP_US, with a slot for each that is
 * likely to wait. */
#include <math.h>

#include "executor/state.h"
#include "store/owners.h"

#define LARGEST_GROUP 16384
#define GROWTH 8
#define UNMEASURED_JOB_US 500
#define HELP_US SECOND

struct consumer *executor_add_consumer(struct executor *executor, const char *queue,
                                       const struct consumer_options *options) {
  struct consumer *consumer = executor_find_consumer(executor, queue);
  if (consumer == NULL) {
    consumer = g_new(struct consumer, 1);
    *consumer = (struct consumer){.executor = executor, .group = 1, .job_us = UNMEASURED_JOB_US};
    g_strlcpy(consumer->queue, queue, sizeof consumer->queue);
    g_hash_table_insert(executor->consumers, consumer->queue, consumer);
  }
  consumer->options = *options;
  return consumer;
}

void consumer_free(void *consumer) {
  g_bytes_unref(((struct consumer *)consumer)->suspension);
  g_free(consumer);
}

struct consumer *executor_find_consumer(const struct executor *executor, const char *queue) {
  return g_hash_table_lookup(executor->consumers, queue);
}

const struct consumer_options *consumer_options(const struct consumer *consumer) {
  return &consumer->options;
}

const char *consumer_queue(const struct consumer *consumer) {
  return consumer->queue;
}

void consumer_open(struct consumer *consumer, struct reach reach, int64_t closes_us,
                   int64_t most_closings) {
  consumer->reach = reach;
  consumer->closes_us = closes_us;
  consumer->most_closings = most_closings;
  if (closes_us > 0) g_clear_pointer(&consumer->suspension, g_bytes_unref);
  consumer->executor->is_stale = true;
  consumer->executor->should_look = true;
}

bool consumer_help(struct consumer *consumer, int64_t last_place) {
  bool suspension_closes = consumer->executor->options.default_suspension_us == 0;
  if (suspension_closes && consumer->suspension != NULL && consumer->closes_us == 0) return false;
  int64_t now_us = clock_steady_us();
  consumer->help_place =
      MAX(now_us < consumer->help_ends_us ? consumer->help_place : 0, last_place);
  consumer->help_ends_us = now_us + HELP_US;
  consumer->executor->should_look = true;
  return true;
}

GBytes *consumer_suspension(const struct consumer *consumer) {
  return consumer->suspension;
}

static bool is_open(const struct consumer *consumer, int64_t now_us) {
  return (now_us < consumer->closes_us &&
          consumer->executor->counters->closings <= consumer->most_closings) ||
         now_us < consumer->help_ends_us;
}

static struct reach reach_of(const struct consumer *consumer) {
  struct reach reach = consumer->reach;
  if (clock_steady_us() < consumer->help_ends_us) {
    reach.last_place = MAX(reach.last_place, consumer->help_place);
  }
  return reach;
}

int64_t consumer_room(struct consumer *consumer, struct queue_row *row) {
  struct executor *executor = consumer->executor;
  if (!is_open(consumer, clock_steady_us()) || consumer->running >= consumer->options.concurrency)
    return 0;
  /* A lease names a process and not a job. If this one got back an item that it has lost, the old
   * job's ending would release it under the new job. */
  if (consumer->stopping > 0) return 0;
  store_get_queue(executor->store, consumer->queue, row);
  int64_t room = consumer->options.concurrency - (row->slots - consumer->slots) - consumer->running;
  if (row->paused || row->is_resting || room <= 0) return 0;
  if (consumer->options.rate.limit == 0) return room;
  int64_t frees_us = NEVER;
  int64_t allowed =
      rate_allowance(executor->store, consumer->queue, consumer->options.rate, row, &frees_us);
  executor->wake_us = MIN(executor->wake_us, frees_us);
  return MIN(room, allowed);
}

/* Visits the consumers whose queues have ready items until `visit` returns true. It starts after
 * the one that did so last, which is what makes queues take turns. */
static bool each_ready_consumer(struct executor *executor,
                                bool (*visit)(struct consumer *, void *context), void *context,
                                char name[NAME_SIZE]) {
  if (executor->counters->started >= executor->most_starts) return false;
  char start[NAME_SIZE];
  memcpy(start, name, NAME_SIZE);
  for (bool has_wrapped = start[0] == '\0';;) {
    if (!store_next_ready_queue(executor->store, name)) {
      if (has_wrapped) return false;
      has_wrapped = true;
      name[0] = '\0';
      continue;
    }
    if (has_wrapped && start[0] != '\0' && strcmp(name, start) > 0) return false;
    struct consumer *consumer = executor_find_consumer(executor, name);
    if (consumer != NULL && visit(consumer, context)) return true;
  }
}

static bool could_claim(struct consumer *consumer, void *unused) {
  struct queue_row row;
  if (consumer_room(consumer, &row) == 0) return false;
  struct reach reach = reach_of(consumer);
  if (reach.last_place == INT64_MAX) return true;
  g_autoptr(GArray) spans = spans_new();
  return store_spans_ready(consumer->executor->store, consumer->queue, reach, 1, 1, spans);
}

bool consumers_could_claim(struct executor *executor) {
  char name[NAME_SIZE] = "";
  return each_ready_consumer(executor, could_claim, NULL, name);
}

static void measure(struct consumer *consumer) {
  if (consumer->started == 0) return;
  consumer->job_us = (double)(consumer->busy_us + 1) / (double)consumer->started;
  consumer->wait_share =
      fmax((double)consumer->waited / (double)consumer->started, consumer->wait_share / 2);
  int64_t most = MIN(LARGEST_GROUP, GROWTH * MAX(consumer->started, consumer->group / GROWTH));
  consumer->group = CLAMP((int64_t)(GROUP_US / consumer->job_us), 1, most);
  consumer->started = consumer->waited = consumer->busy_us = 0;
}

static void activate(struct consumer *consumer) {
  if (!consumer->is_active) g_ptr_array_add(consumer->executor->active_consumers, consumer);
  consumer->is_active = true;
}

static bool claim_group(struct consumer *consumer, void *spent_us) {
  struct executor *executor = consumer->executor;
  struct queue_row row;
  int64_t room = consumer_room(consumer, &row);
  if (room == 0) return false;
  measure(consumer);
  int64_t jobs = MIN(consumer->group, executor->most_starts - executor->counters->started);
  int64_t slots = CLAMP((int64_t)ceil((double)jobs * consumer->wait_share), 1, room);
  if (consumer->options.rate.limit > 0) {
    jobs = slots = MIN(jobs, room);
  } else if ((double)jobs * consumer->wait_share > (double)slots) {
    jobs = (int64_t)((double)slots / consumer->wait_share);
  }

  int64_t chunk = MAX(consumer->options.chunk, 1);
  jobs = MIN(jobs, MAX(LARGEST_GROUP / chunk, 1));
  struct claim claim = {consumer->queue, executor->owner, reach_of(consumer),
                        jobs * chunk,    slots * chunk,   consumer->options.per_key};
  struct portion portion = {consumer, executor->prefetch.items->len};
  bool goes_on = false;
  int64_t count = claim_lease(executor->store, &claim, &row, &executor->prefetch, &goes_on);
  if (goes_on) executor->should_look = true;
  if (count == 0) return false;
  portion.stop = executor->prefetch.items->len;
  g_array_append_val(executor->portions, portion);
  jobs = (count + chunk - 1) / chunk;
  consumer->new_slots = MIN(slots, jobs);
  if (consumer->options.rate.limit > 0) {
    consumer->next_reservation =
        rate_reserve(executor->store, consumer->queue, consumer->options.rate, jobs);
  }
  activate(consumer);
  executor->should_look = true; /* there may be more */
  return (*(double *)spent_us += (double)jobs * consumer->job_us) >= GROUP_US / 2.0;
}

static void settle_rates(struct executor *executor) {
  for (guint i = 0; i < executor->active_consumers->len; i++) {
    struct consumer *consumer = executor->active_consumers->pdata[i];
    if (consumer->reservation.count == 0 || consumer->is_rate_settled) continue;
    rate_settle(executor->store, consumer->queue, consumer->reservation, consumer->rated_starts);
    consumer->is_rate_settled = true;
  }
}

void consumers_claim(struct executor *executor) {
  settle_rates(executor);
  prefetch_empty(&executor->prefetch);
  double spent_us = 0;
  if (!each_ready_consumer(executor, claim_group, &spent_us, executor->last_queue)) {
    executor->last_queue[0] = '\0';
  }
}

bool consumers_hold_spare_slots(const struct executor *executor) {
  for (guint i = 0; i < executor->active_consumers->len; i++) {
    const struct consumer *consumer = executor->active_consumers->pdata[i];
    if (consumer->slots != consumer->running || consumer->reservation.count > 0) return true;
  }
  return false;
}

void consumers_store_slots(struct executor *executor) {
  settle_rates(executor);
  for (guint i = 0; i < executor->active_consumers->len; i++) {
    struct consumer *consumer = executor->active_consumers->pdata[i];
    consumer->next_slots = executor->owner != 0 ? consumer->running + consumer->new_slots : 0;
    if (consumer->next_slots == consumer->slots) continue;
    if (consumer->next_slots > 0) {
      store_set_slots(executor->store, consumer->queue, executor->owner, consumer->next_slots,
                      MAX(consumer->options.chunk, 1));
    } else {
      store_remove_slots(executor->store, consumer->queue, executor->owner);
    }
    if (consumer->next_slots > consumer->slots) continue;
    struct queue_row row;
    store_get_queue(executor->store, consumer->queue, &row);
    if (row.counts[ITEM_READY] > 0) store_notify(executor->store); /* others may want the slots */
  }
}

void consumers_finish(struct executor *executor, bool committed) {
  for (guint i = executor->active_consumers->len; i-- > 0;) {
    struct consumer *consumer = executor->active_consumers->pdata[i];
    if (committed) consumer->slots = consumer->next_slots;
    if (committed && (consumer->is_rate_settled || consumer->next_reservation.count > 0)) {
      consumer->reservation = consumer->next_reservation;
      consumer->rated_starts = 0;
    }
    consumer->next_slots = consumer->slots;
    consumer->new_slots = consumer->next_reservation.count = 0;
    consumer->is_rate_settled = false;
    consumer->is_active = consumer->slots > 0 || consumer->running > 0;
    if (!consumer->is_active) g_ptr_array_remove_index_fast(executor->active_consumers, i);
  }
}

void consumers_forget_slots(struct executor *executor) {
  for (guint i = 0; i < executor->active_consumers->len; i++) {
    struct consumer *consumer = executor->active_consumers->pdata[i];
    consumer->slots = consumer->next_slots = 0;
  }
}

void consumers_hand_back(struct executor *executor) {
  for (guint i = 0; i < executor->portions->len; i++) {
    const struct portion *portion = &g_array_index(executor->portions, struct portion, i);
    const struct consumer_options *options = &portion->consumer->options;
    struct pending pending = {{.owner = executor->process_status->owner,
                               .keeps_turn = options->per_key > 0,
                               .policy = &options->policy,
                               .outcome = OUTCOME_RELEASED}};
    for (size_t next = portion->next; next < portion->stop; next++) {
      pending.ending.ids = (struct range){PREFETCHED(&executor->prefetch, next)->id, 1};
      endings_add(executor, &pending);
    }
  }
  g_array_set_size(executor->portions, 0);
}

/* An item that has crashed a process runs alone, so that it cannot take a chunk down again. */
static struct job *take_job(struct executor *executor, struct portion *portion) {
  struct consumer *consumer = portion->consumer;
  const struct prefetch *prefetch = &executor->prefetch;
  struct job *job = job_new(executor, consumer, executor->owner);
  const struct claimed_item *first = PREFETCHED(prefetch, portion->next);
  do {
    job_add_item(job, prefetch, portion->next++);
  } while ((int64_t)job->facts.count < consumer->options.chunk && portion->next < portion->stop &&
           first->crashes + PREFETCHED(prefetch, portion->next)->crashes == 0 &&
           first->batch == PREFETCHED(prefetch, portion->next)->batch);
  job->has_slot = true;
  consumer->running++;
  consumer->started++;
  consumer->rated_starts++;
  executor->counters->started++;
  return job;
}

static bool may_start(const struct executor *executor, const struct portion *portion,
                      int64_t now_us) {
  const struct consumer *consumer = portion->consumer;
  return portion->next < portion->stop && consumer->running < consumer->slots &&
         !executor->is_stale && now_us - executor->turn_started_us <= TURN_US &&
         executor->process_status->order == ORDER_WORK && is_open(consumer, now_us) &&
         executor->counters->started < executor->most_starts &&
         (consumer->options.rate.limit == 0 ||
          consumer->rated_starts < consumer->reservation.count);
}

/* While a job runs, the watchdog may hand back all the portions. */
int64_t consumers_start(struct executor *executor, int64_t now_us) {
  for (guint i = 0; i < executor->portions->len;) {
    struct portion *portion = &g_array_index(executor->portions, struct portion, i);
    if (may_start(executor, portion, now_us)) {
      now_us = job_run(take_job(executor, portion), now_us);
    } else {
      i++;
    }
  }
  return now_us;
}
