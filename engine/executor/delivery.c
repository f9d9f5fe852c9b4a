#include "executor/consumer_state.h"

bool consumers_have_prefetched(const struct consumers *consumers) {
  return consumers->remainders->len > 0;
}

static bool may_start_any(const struct consumers *consumers) {
  return !consumers->is_invalid && consumers->env.status->order == ORDER_WORK &&
         consumers_starts_left(consumers) > 0;
}

/* Whether the remainder has an item that could start, if it had a slot. */
static bool has_next(const struct remainder *remainder, int64_t now_us) {
  const struct consumer *consumer = remainder->consumer;
  bool is_over_rate = consumer->options.limits.rate.limit > 0 &&
                      consumer->rated_starts >= consumer->reservation.count;
  return remainder->next < remainder->stop && !is_over_rate && consumer_is_open(consumer, now_us);
}

static bool has_free_slot(const struct consumer *consumer) {
  return consumer->running < consumer->slots && !consumer_is_crowded(consumer);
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
