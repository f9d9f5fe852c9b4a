#include "executor/consumer.h"

#include <assert.h>

#include "store/owners.h"

#define PAGE_GROWTH 8
#define LONGEST_PAGE 512
#define HELP_US SECOND
#define ROUND_TRIPS_PER_CLAIM 100
/* On a server, a claim also lasts so many times as long as it takes to make one. */
#define COSTS_PER_CLAIM 8
#define SHORTEST_LONG_CLAIM_US (25 * MILLISECOND)
#define LONGEST_CLAIM_US (400 * MILLISECOND)
/* See gives_way. */
#define GIVE_WAY_US (30 * MILLISECOND)

struct consumer {
  struct consumers *all;
  char queue[NAME_SIZE];
  struct consumer_options options;
  int64_t declared_us;
  bool has_left_items; /* Its last claim did not take all that was ready. */
  bool has_claimed;    /* It has made a claim under its present options. */
  struct reach reach;
  int64_t closes_us;
  int64_t most_closings;
  int64_t help_place;
  int64_t help_ends_us;
  GBytes *suspension;

  int64_t running;
  int64_t stopping; /* These jobs have lost their items or writes, and have yet to end. */
  int64_t queued;   /* These jobs wait for a session. */
  /* Since the last claim, slots beyond so many have only made jobs wait for a session. It is 0 if
   * that has not happened. */
  int64_t useful_slots;
  int64_t slots;      /* The store shows so many slots as held by this process. */
  int64_t next_slots; /* It will have so many once the open transaction commits. */
  int64_t new_slots;  /* So many of those are for what the open transaction has claimed. */
  bool is_active;
  struct reservation reservation, next_reservation;
  int64_t rated_starts; /* So many jobs have started under `reservation`. */
  bool is_rate_settled; /* The open transaction has settled `reservation`. */

  struct estimate estimate;
};

/* The part of the prefetch buffer that one consumer has yet to start. */
struct remainder {
  struct consumer *consumer;
  size_t next;
  size_t stop;
};

struct consumers {
  struct environment env;
  struct transaction *transaction;
  int64_t default_suspension_us;
  int64_t most_starts;
  GHashTable *by_queue;
  GPtrArray *by_name; /* All of them, in order unless `has_new` is set. */
  bool has_new;
  GPtrArray *active;     /* These have slots or running jobs. */
  struct consumer *last; /* The next claim begins after it. */

  struct prefetch prefetch;
  GArray *remainders;
  guint next_remainder;
  int64_t lasts_us; /* How long a claim lasts, or 0 for one tick. */
  int64_t began_us; /* These two are the steady times of the latest claim, and of its end. */
  int64_t ends_us;
  int64_t cost_us;    /* Recent claims have taken about so long, with their commits. */
  bool has_sessions;  /* Jobs have yielded for their SQL, so they take several ticks. */
  bool is_giving_way; /* It has left ready items to a sibling. */
  bool is_invalid;
  bool is_uncommitted; /* The open transaction claimed what is prefetched. */
};

static void fence(void *self, bool has_lost_all) {
  struct consumers *consumers = self;
  consumers->is_invalid = true;
  if (transaction_owner(consumers->transaction) != 0) return;
  for (guint i = 0; i < consumers->active->len; i++) {
    struct consumer *consumer = consumers->active->pdata[i];
    consumer->slots = consumer->next_slots = 0;
  }
}

static void finish(void *self, bool committed) {
  struct consumers *consumers = self;
  if (!committed) consumers->is_invalid = true;
  if (!committed && consumers->is_uncommitted) g_array_set_size(consumers->remainders, 0);
  if (consumers->is_uncommitted && consumers->lasts_us > 0) {
    consumers->ends_us = clock_steady_us() + consumers->lasts_us;
  }
  if (consumers->is_uncommitted) {
    consumers->cost_us += (clock_steady_us() - consumers->began_us - consumers->cost_us) / 8;
  }
  consumers->is_uncommitted = false;
  for (guint i = consumers->active->len; i-- > 0;) {
    struct consumer *consumer = consumers->active->pdata[i];
    if (committed) consumer->slots = consumer->next_slots;
    if (committed && (consumer->is_rate_settled || consumer->next_reservation.count > 0)) {
      consumer->reservation = consumer->next_reservation;
      consumer->rated_starts = 0;
    }
    consumer->next_slots = consumer->slots;
    consumer->new_slots = consumer->next_reservation.count = 0;
    consumer->is_rate_settled = false;
    consumer->is_active = consumer->slots > 0 || consumer->running > 0;
    if (!consumer->is_active) g_ptr_array_remove_index_fast(consumers->active, i);
  }
}

static void free_consumer(void *consumer) {
  g_bytes_unref(((struct consumer *)consumer)->suspension);
  g_free(consumer);
}

struct consumers *consumers_new(const struct environment *env, struct transaction *transaction,
                                int64_t default_suspension_us) {
  struct consumers *consumers = g_new(struct consumers, 1);
  *consumers = (struct consumers){*env, transaction, default_suspension_us, INT64_MAX};
  consumers->by_queue = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, free_consumer);
  consumers->by_name = g_ptr_array_new();
  consumers->active = g_ptr_array_new();
  prefetch_init(&consumers->prefetch);
  consumers->remainders = g_array_new(false, false, sizeof(struct remainder));
  transaction_join(transaction, (struct participant){consumers, fence, .finish = finish});
  return consumers;
}

void consumers_free(struct consumers *consumers) {
  g_array_unref(consumers->remainders);
  prefetch_destroy(&consumers->prefetch);
  g_ptr_array_unref(consumers->active);
  g_ptr_array_unref(consumers->by_name);
  g_hash_table_unref(consumers->by_queue);
  g_free(consumers);
}

struct consumer *consumers_add(struct consumers *consumers, const char *queue,
                               const struct consumer_options *options) {
  struct consumer *consumer = consumers_find(consumers, queue);
  if (consumer == NULL) {
    consumer = g_new(struct consumer, 1);
    *consumer = (struct consumer){consumers, .estimate = estimate_initial()};
    g_strlcpy(consumer->queue, queue, sizeof consumer->queue);
    g_hash_table_insert(consumers->by_queue, consumer->queue, consumer);
    g_ptr_array_add(consumers->by_name, consumer);
    consumers->has_new = true;
  }
  consumer->declared_us = store_now_us(consumers->env.store);
  consumer->has_claimed = false;
  consumer->options = *options;
  return consumer;
}

struct consumer *consumers_find(const struct consumers *consumers, const char *queue) {
  return g_hash_table_lookup(consumers->by_queue, queue);
}

void consumers_limit_starts(struct consumers *consumers, int64_t most) {
  consumers->most_starts = most;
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
  consumers_invalidate(consumer->all);
  wakeups_request_poll(consumer->all->env.wakeups);
}

int64_t consumer_closes_us(const struct consumer *consumer) {
  return consumer->closes_us;
}

bool consumer_help(struct consumer *consumer, int64_t last_place) {
  bool suspension_closes = consumer->all->default_suspension_us == 0;
  if (suspension_closes && consumer->suspension != NULL && consumer->closes_us == 0) return false;
  int64_t now_us = clock_steady_us();
  consumer->help_place =
      MAX(now_us < consumer->help_ends_us ? consumer->help_place : 0, last_place);
  consumer->help_ends_us = now_us + HELP_US;
  wakeups_request_poll(consumer->all->env.wakeups);
  return true;
}

void consumer_suspend(struct consumer *consumer, struct ending *ending) {
  struct consumers *consumers = consumer->all;
  consumers_invalidate(consumers);
  if (ending->delay_us < 0) ending->delay_us = consumers->default_suspension_us;
  if (ending->suspends_key && ending->delay_us == 0) ending->delay_us = MINUTE;
  if (ending->suspends_key) return;
  g_bytes_unref(consumer->suspension);
  consumer->suspension = g_bytes_ref(ending->message);
  if (ending->delay_us == 0 && consumers->default_suspension_us == 0) {
    /* queue:process runs jobs on a consumer that is closed already, which must not count. */
    consumers->env.counters->closings += consumer->closes_us != 0;
    consumer->closes_us = consumer->help_ends_us = 0;
  }
}

GBytes *consumer_suspension(const struct consumer *consumer) {
  return consumer->suspension;
}

bool consumer_wants_items(const struct consumer *consumer) {
  return consumer->all->env.status->order == ORDER_WORK &&
         clock_steady_us() < consumer->closes_us && consumer->reach.last_place == INT64_MAX;
}

static bool is_open(const struct consumer *consumer, int64_t now_us) {
  return (now_us < consumer->closes_us &&
          consumer->all->env.counters->closings <= consumer->most_closings) ||
         now_us < consumer->help_ends_us;
}

static int64_t starts_left(const struct consumers *consumers) {
  return consumers->most_starts - consumers->env.counters->started;
}

static struct reach reach_of(const struct consumer *consumer) {
  struct reach reach = consumer->reach;
  if (clock_steady_us() < consumer->help_ends_us) {
    reach.last_place = MAX(reach.last_place, consumer->help_place);
  }
  return reach;
}

/* Half of its jobs wait for a session, so one more would only hold a slot that another process
 * could use. */
static bool is_crowded(const struct consumer *consumer) {
  return consumer->queued > 0 && 2 * consumer->queued >= consumer->running;
}

static bool may_claim(const struct consumer *consumer, int64_t now_us) {
  /* A claim names a process and not a job. If this process got back an item that it has lost, the
   * old job's ending would release it under the new job. */
  return is_open(consumer, now_us) && consumer->stopping == 0 &&
         (consumer->all->lasts_us > 0 || !is_crowded(consumer)) &&
         consumer->running < consumer->options.limits.concurrency;
}

static void wake_when_freed(const struct environment *env, struct flow_room room) {
  if (room.frees_us < wakeups_get(env->wakeups, WAKEUP_RATE)) {
    wakeups_set(env->wakeups, WAKEUP_RATE, room.frees_us);
  }
}

/* How many more of its jobs may run at once. `row` is its queue's. */
static struct flow_room room_of(struct consumer *consumer, const struct queue_row *row) {
  const struct environment *env = &consumer->all->env;
  const struct flow_limits *limits = &consumer->options.limits;
  struct flow_room room =
      flow_room(env->store, consumer->queue, limits, row, consumer->slots - consumer->running);
  wake_when_freed(env, room);
  return room;
}

int64_t consumer_vacancy(struct consumer *consumer) {
  if (!consumer_wants_items(consumer) || !may_claim(consumer, clock_steady_us())) return 0;
  struct queue_row row;
  store_get_queue(consumer->all->env.store, consumer->queue, &row);
  int64_t jobs = room_of(consumer, &row).jobs;
  jobs = MIN(jobs, starts_left(consumer->all));
  return jobs > 0 ? MAX(jobs * MAX(consumer->options.chunk, 1) - row.counts[ITEM_READY], 0) : 0;
}

static int compare_names(const void *a, const void *b) {
  return strcmp((*(struct consumer *const *)a)->queue, (*(struct consumer *const *)b)->queue);
}

/* The position of the first consumer whose queue's name is that one, or comes after it. */
static guint position_from(const struct consumers *consumers, const char *name) {
  guint low = 0;
  for (guint high = consumers->by_name->len; low < high;) {
    guint middle = (low + high) / 2;
    if (strcmp(((struct consumer *)consumers->by_name->pdata[middle])->queue, name) < 0) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

typedef bool ready_visitor(struct consumer *consumer, struct queue_row *row, void *context);

/* A page of the queues that have ready items. */
struct ready_page {
  size_t count;
  struct ready_queue *queues;
  struct consumer **consumers; /* It is NULL for a queue that is not to be visited. */
  struct flow_room *rooms;
};

static void read_rooms(struct store *store, void *context) {
  struct ready_page *page = context;
  for (size_t i = 0; i < page->count; i++) {
    const struct consumer *consumer = page->consumers[i];
    if (consumer == NULL) continue;
    page->rooms[i] = flow_room(store, consumer->queue, &consumer->options.limits,
                               &page->queues[i].row, consumer->slots - consumer->running);
  }
}

/* It takes reads to find that a queue is at its rate, so those of many queues go together. */
static void pass_over_limited(struct consumers *consumers, struct ready_page *page) {
  g_autofree struct flow_room *rooms = page->rooms = g_new(struct flow_room, page->count);
  store_gather(consumers->env.store, read_rooms, page);
  for (size_t i = 0; i < page->count; i++) {
    if (page->consumers[i] == NULL || rooms[i].jobs > 0) continue;
    wake_when_freed(&consumers->env, rooms[i]);
    page->consumers[i] = NULL;
  }
}

/* Visits the consumers in a run of positions whose queues have ready items, until `visit` returns
 * true. The list of consumers and the store's list of such queues each skip ahead to the other, so
 * neither idle consumers nor the queues of other scripts add to the cost. A server is asked for
 * ever longer pages of its list. */
static struct consumer *find_ready(struct consumers *consumers, guint position, guint stop,
                                   ready_visitor *visit, void *context) {
  struct store *store = consumers->env.store;
  int64_t now_us = clock_steady_us();
  for (size_t limit = 1; position < stop;) {
    const struct consumer *first = consumers->by_name->pdata[position++];
    if (!may_claim(first, now_us)) continue;
    if (store_is_remote(store) && position < stop) limit = MIN(limit * PAGE_GROWTH, LONGEST_PAGE);
    g_autofree struct ready_queue *queues = g_new(struct ready_queue, limit);
    g_autofree struct consumer **wanted = g_new(struct consumer *, limit);
    struct ready_page page = {store_ready_queues(store, first->queue, limit, queues), queues,
                              wanted};
    size_t rated = 0;
    for (size_t i = 0; i < page.count; i++) {
      position = position_from(consumers, queues[i].name);
      struct consumer *consumer = position < stop ? consumers->by_name->pdata[position] : NULL;
      bool is_known = consumer != NULL && strcmp(consumer->queue, queues[i].name) == 0;
      position += is_known;
      wanted[i] = is_known && may_claim(consumer, now_us) ? consumer : NULL;
      rated += wanted[i] != NULL && consumer->options.limits.rate.limit > 0;
    }
    if (rated > 1) pass_over_limited(consumers, &page);
    for (size_t i = 0; i < page.count; i++) {
      if (wanted[i] != NULL && visit(wanted[i], &queues[i].row, context)) return wanted[i];
    }
    if (page.count < limit) return NULL;
  }
  return NULL;
}

/* The same for all of them. It begins after the one that ended the last claim, which is what makes
 * queues take turns. */
static struct consumer *each_ready(struct consumers *consumers, ready_visitor *visit,
                                   void *context) {
  wakeups_set(consumers->env.wakeups, WAKEUP_RATE, NEVER); /* The visits find it afresh. */
  consumers->is_giving_way = false;
  if (starts_left(consumers) <= 0) return NULL;
  if (consumers->has_new) g_ptr_array_sort(consumers->by_name, compare_names);
  consumers->has_new = false;
  guint start = consumers->last != NULL ? position_from(consumers, consumers->last->queue) + 1 : 0;
  struct consumer *found = find_ready(consumers, start, consumers->by_name->len, visit, context);
  return found != NULL ? found : find_ready(consumers, 0, start, visit, context);
}

/* Short jobs that write run under SQLite's write lock, one at a time over all processes. A second
 * process adds nothing to them, and its commits empty the first one's cache of pages. So the
 * siblings of a process that has just claimed such jobs leave them to it. */
static bool gives_way(struct consumer *consumer) {
  struct consumers *consumers = consumer->all;
  const struct environment *env = &consumers->env;
  if (!consumer->estimate.mostly_writes || store_is_remote(env->store)) return false;
  int64_t left_us = env->counters->writer_until_us - clock_steady_us();
  if (left_us <= 0 || env->counters->writer == env->status->owner) return false;
  wake_when_freed(env, (struct flow_room){.frees_us = store_now_us(env->store) + left_us});
  return consumers->is_giving_way = true;
}

static bool could_claim(struct consumer *consumer, struct queue_row *row, void *unused) {
  if (room_of(consumer, row).jobs == 0 || gives_way(consumer)) return false;
  struct reach reach = reach_of(consumer);
  return reach.last_place == INT64_MAX ||
         claim_has_within(consumer->all->env.store, consumer->queue, reach);
}

bool consumers_could_claim(struct consumers *consumers) {
  return each_ready(consumers, could_claim, NULL) != NULL;
}

bool consumers_are_idle_everywhere(const struct consumers *consumers) {
  const struct environment *env = &consumers->env;
  if (consumers->is_giving_way) return false;
  return env->engine == 0 || store_slots_of_engine(env->store, env->engine) == 0;
}

/* Adds the time that the claimed jobs should take to `claimed_us`, and says if that is enough. */
static bool claim_for(struct consumer *consumer, struct queue_row *row, void *claimed_us) {
  struct consumers *consumers = consumer->all;
  struct store *store = consumers->env.store;
  const struct flow_limits *limits = &consumer->options.limits;
  struct flow_room room = room_of(consumer, row);
  int64_t ready = row->counts[ITEM_READY] + row->counts[ITEM_ASIDE];
  consumer->has_left_items = true;
  if (room.jobs == 0) return false;

  estimate_update(&consumer->estimate, consumers->lasts_us);
  if (gives_way(consumer)) return false;
  int64_t jobs = MIN(MIN(consumer->estimate.jobs_per_claim, room.starts), starts_left(consumers));
  int64_t slots = estimate_slots(&consumer->estimate, jobs, room.jobs);
  if (consumer->useful_slots > 0)
    slots = CLAMP(consumer->useful_slots - consumer->running, 1, slots);
  consumer->useful_slots = 0;
  jobs = estimate_starts(&consumer->estimate, jobs, slots, consumers->lasts_us);
  int64_t chunk = MAX(consumer->options.chunk, 1);
  jobs = MIN(jobs, MAX(LARGEST_CLAIM / chunk, 1));

  struct claim claim = {consumer->queue,
                        transaction_owner(consumers->transaction),
                        reach_of(consumer),
                        jobs * chunk,
                        slots * chunk,
                        limits->per_key,
                        consumer->options.is_ordered,
                        consumer->declared_us,
                        !consumer->has_claimed};
  consumer->has_claimed = true;
  struct remainder remainder = {consumer, consumers->prefetch.items->len};
  bool goes_on = false;
  int64_t count = claim_for_process(store, &claim, row, &consumers->prefetch, &goes_on);
  consumer->has_left_items = count < ready;
  if (goes_on || count > 0) wakeups_request_poll(consumers->env.wakeups); /* There may be more. */
  if (count == 0) return false;

  if (consumer->estimate.mostly_writes) {
    consumers->env.counters->writer = consumers->env.status->owner;
    consumers->env.counters->writer_until_us = clock_steady_us() + GIVE_WAY_US;
  }
  remainder.stop = consumers->prefetch.items->len;
  if (consumer->options.chunk == 0) {
    prefetch_add_notes(&consumers->prefetch, store, (guint)remainder.next);
  }
  g_array_append_val(consumers->remainders, remainder);
  jobs = (count + chunk - 1) / chunk;
  consumer->new_slots = MIN(slots, jobs);
  if (limits->rate.limit > 0) {
    consumer->next_reservation = rate_reserve(store, consumer->queue, limits->rate, jobs);
  }
  if (!consumer->is_active) g_ptr_array_add(consumers->active, consumer);
  consumer->is_active = true;
  *(double *)claimed_us += (double)jobs * consumer->estimate.job_us;
  if (consumers->lasts_us == 0) return *(double *)claimed_us >= CLAIM_US / 2.0;
  /* Each further queue costs round trips, for which other hosts would have to wait. */
  return *(double *)claimed_us >= (double)consumers->lasts_us / 2 ||
         clock_steady_us() - consumers->began_us >= consumers->lasts_us / 4;
}

static void settle_rates(struct consumers *consumers) {
  for (guint i = 0; i < consumers->active->len; i++) {
    struct consumer *consumer = consumers->active->pdata[i];
    if (consumer->reservation.count == 0 || consumer->is_rate_settled) continue;
    rate_settle(consumers->env.store, consumer->queue, consumer->reservation,
                consumer->rated_starts);
    consumer->is_rate_settled = true;
  }
}

void consumers_claim(struct consumers *consumers) {
  assert(consumers->remainders->len == 0 && transaction_owner(consumers->transaction) != 0);
  settle_rates(consumers);
  prefetch_empty(&consumers->prefetch);
  consumers->is_invalid = false;
  consumers->is_uncommitted = true;
  int64_t lasts_us = store_round_trip_us(consumers->env.store) * ROUND_TRIPS_PER_CLAIM;
  if (store_is_remote(consumers->env.store)) {
    lasts_us = MAX(lasts_us, consumers->cost_us * COSTS_PER_CLAIM);
  }
  if (consumers->has_sessions) lasts_us = MAX(lasts_us, SHORTEST_LONG_CLAIM_US);
  consumers->lasts_us = lasts_us >= SHORTEST_LONG_CLAIM_US ? MIN(lasts_us, LONGEST_CLAIM_US) : 0;
  consumers->began_us = clock_steady_us();
  consumers->ends_us = 0;
  double claimed_us = 0;
  consumers->last = each_ready(consumers, claim_for, &claimed_us);
}

void consumers_store_slots(struct consumers *consumers) {
  struct store *store = consumers->env.store;
  int64_t owner = transaction_owner(consumers->transaction);
  settle_rates(consumers);
  for (guint i = 0; i < consumers->active->len; i++) {
    struct consumer *consumer = consumers->active->pdata[i];
    consumer->next_slots = owner != 0 ? consumer->running + consumer->new_slots : 0;
    if (consumer->next_slots == consumer->slots) continue;
    if (consumer->next_slots > 0) {
      store_set_slots(store, consumer->queue, owner, consumer->next_slots,
                      MAX(consumer->options.chunk, 1));
    } else {
      store_remove_slots(store, consumer->queue, owner);
    }
    /* Others may want the slots that this process gives up. */
    if (consumer->next_slots < consumer->slots) store_notify_if_ready(store, consumer->queue);
  }
}

bool consumers_have_left_items(const struct consumers *consumers) {
  for (guint i = 0; i < consumers->active->len; i++) {
    if (((struct consumer *)consumers->active->pdata[i])->has_left_items) return true;
  }
  return consumers->last != NULL; /* The last claim did not get to every queue. */
}

bool consumers_hold_spare_slots(const struct consumers *consumers) {
  for (guint i = 0; i < consumers->active->len; i++) {
    const struct consumer *consumer = consumers->active->pdata[i];
    if (consumer->slots != consumer->running || consumer->reservation.count > 0) return true;
  }
  return false;
}

bool consumers_have_prefetched(const struct consumers *consumers) {
  return consumers->remainders->len > 0;
}

static bool may_start_any(const struct consumers *consumers) {
  return !consumers->is_invalid && consumers->env.status->order == ORDER_WORK &&
         starts_left(consumers) > 0;
}

/* Whether the remainder has an item that could start, if it had a slot. */
static bool has_next(const struct remainder *remainder, int64_t now_us) {
  const struct consumer *consumer = remainder->consumer;
  bool is_over_rate = consumer->options.limits.rate.limit > 0 &&
                      consumer->rated_starts >= consumer->reservation.count;
  return remainder->next < remainder->stop && !is_over_rate && is_open(consumer, now_us);
}

static bool has_free_slot(const struct consumer *consumer) {
  return consumer->running < consumer->slots && !is_crowded(consumer);
}

bool consumers_can_deliver(const struct consumers *consumers) {
  if (consumers->remainders->len == 0 || consumers->lasts_us == 0)
    return consumers->remainders->len > 0;
  int64_t now_us = clock_steady_us();
  for (guint i = 0; i < consumers->remainders->len; i++) {
    const struct remainder *remainder = &g_array_index(consumers->remainders, struct remainder, i);
    if (has_next(remainder, now_us) && has_free_slot(remainder->consumer)) return true;
  }
  return false;
}

int64_t consumers_claim_ends_us(const struct consumers *consumers) {
  if (consumers->ends_us == 0 || !may_start_any(consumers)) return 0;
  int64_t now_us = clock_steady_us();
  for (guint i = 0; i < consumers->remainders->len && now_us < consumers->ends_us; i++) {
    if (has_next(&g_array_index(consumers->remainders, struct remainder, i), now_us)) {
      return consumers->ends_us;
    }
  }
  return 0;
}

bool consumers_deliver(struct consumers *consumers, int64_t now_us, struct delivery *delivery) {
  const struct environment *env = &consumers->env;
  const struct prefetch *prefetch = &consumers->prefetch;
  if (!may_start_any(consumers)) return false;
  for (; consumers->next_remainder < consumers->remainders->len; consumers->next_remainder++) {
    struct remainder *remainder =
        &g_array_index(consumers->remainders, struct remainder, consumers->next_remainder);
    struct consumer *consumer = remainder->consumer;
    if (!has_next(remainder, now_us) || !has_free_slot(consumer)) continue;
    if (consumer->estimate.started == 0) consumer->estimate.first_start_us = now_us;
    *delivery = (struct delivery){consumer, env->status->owner, prefetch, remainder->next++, 1};
    /* An item that has crashed a process runs alone, so that it cannot take a chunk down again. */
    const struct claimed_item *first = PREFETCHED(prefetch, delivery->first);
    while ((int64_t)delivery->count < consumer->options.chunk &&
           remainder->next < remainder->stop) {
      const struct claimed_item *item = PREFETCHED(prefetch, remainder->next);
      if (first->crashes + item->crashes > 0 || first->batch != item->batch) break;
      remainder->next++;
      delivery->count++;
    }
    consumer->running++;
    consumer->estimate.started++;
    consumer->rated_starts++;
    env->counters->started++;
    return true;
  }
  consumers->next_remainder = 0; /* A later tick of a long claim may find free slots. */
  return false;
}

void consumers_note_session(struct consumers *consumers) {
  consumers->has_sessions = true;
}

void consumers_invalidate(struct consumers *consumers) {
  consumers->is_invalid = true;
}

void consumers_hand_back(struct consumers *consumers) {
  for (guint i = 0; i < consumers->remainders->len; i++) {
    const struct remainder *remainder = &g_array_index(consumers->remainders, struct remainder, i);
    const struct consumer_options *options = &remainder->consumer->options;
    struct pending_ending release = {{.owner = consumers->env.status->owner,

                                      .policy = &options->policy,
                                      .outcome = OUTCOME_RELEASED},
                                     OUTCOME_RELEASED};
    for (size_t next = remainder->next; next < remainder->stop; next++) {
      release.ending.ids = (struct range){PREFETCHED(&consumers->prefetch, next)->id, 1};
      endings_add(consumers->env.endings, &release, NULL);
    }
  }
  g_array_set_size(consumers->remainders, 0);
  consumers->next_remainder = 0;
}

void consumer_note_slice(struct consumer *consumer, int64_t busy_us, bool has_written,
                         bool began_waiting) {
  if (has_written) consumer->estimate.writing_us += busy_us;
  consumer->estimate.busy_us += busy_us;
  consumer->estimate.waited += began_waiting;
}

void consumer_note_queuing(struct consumer *consumer, bool begins) {
  bool was_crowded = is_crowded(consumer);
  consumer->queued += begins ? 1 : -1;
  if (is_crowded(consumer)) {
    int64_t served = consumer->running - consumer->queued;
    consumer->useful_slots = MAX(consumer->useful_slots, 2 * MAX(served, 1));
  } else if (was_crowded) {
    wakeups_request_poll(consumer->all->env.wakeups);
  }
}

void consumer_note_stopping(struct consumer *consumer) {
  consumer->stopping++;
}

void consumer_note_end(struct consumer *consumer, bool had_slot, bool was_stopping) {
  consumer->running -= had_slot;
  if (had_slot && consumer->all->lasts_us > 0) {
    consumer->estimate.ended++;
    consumer->estimate.last_end_us = clock_steady_us();
  }
  consumer->stopping -= was_stopping;
  assert(consumer->running >= 0 && consumer->stopping >= 0);
}
