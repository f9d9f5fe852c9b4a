#include "core/ending.h"

#include "core/batch.h"
#include "core/message.h"
#include "core/queue.h"
#include "core/task.h"
#include "store/batches.h"
#include "store/notes.h"
#include "store/queues.h"

/* Of each ending. A longer one ends one span, or else is worth a query of its own. */
#define IDS_AHEAD 16
/* Comes after every key, as the turn of the items without one does. */
#define LAST_TURN "\U0010FFFF"

const char *const outcome_names[] = {"done",      "retry",    "dead",    "requeued", "delayed",
                                     "suspended", "released", "crashed", NULL};

static void clear_result(void *result) {
  g_bytes_unref(((struct item_result *)result)->value);
}

void ending_add_result(struct ending *ending, int64_t id, GBytes *value) {
  if (ending->results == NULL) {
    ending->results = g_array_new(false, false, sizeof(struct item_result));
    g_array_set_clear_func(ending->results, clear_result);
  }
  struct item_result result = {id, g_bytes_ref(value)};
  g_array_append_val(ending->results, result);
}

void ending_clear(struct ending *ending) {
  g_clear_pointer(&ending->message, g_bytes_unref);
  g_clear_pointer(&ending->traceback, g_bytes_unref);
  g_clear_pointer(&ending->results, g_array_unref);
}

/* `next` is the first result that no earlier span has passed. */
static void store_results(struct store *store, const struct span *span, const struct ending *ending,
                          guint *next) {
  for (; ending->results != NULL && *next < ending->results->len; ++*next) {
    const struct item_result *result = &g_array_index(ending->results, struct item_result, *next);
    if (result->id >= span->id + span->count) return;
    if (result->id < span->id) continue;
    struct bytes value = bytes_in(result->value);
    if (ending->policy->keep_us > 0) store_set_note(store, result->id, NOTE_RESULT, value);
    if (batch_counts(span)) store_add_return(store, span->batch, result->id, value);
  }
}

static void succeed(struct store *store, struct span *span, const struct policy *policy) {
  if (span->batch != 0) batch_note_success(store, span);
  if (policy->keep_us > 0) {
    item_move(store, span, ITEM_KEPT, store_now_us(store) + policy->keep_us);
  } else {
    store_remove_span(store, span);
  }
}

static void queue_on_dead(struct store *store, const struct span *span, struct bytes error) {
  struct span model = queue_model(store, DEAD_QUEUE, span->queue);
  g_autoptr(GString) message = g_string_new(NULL);
  for (int64_t id = span->id; id < span->id + span->count; id++) {
    message_start(message, 2);
    message_add_bytes(message, store_payload(store, span, id));
    message_add_bytes(message, error);
    queue_push(store, &model, (struct bytes){message->str, message->len});
  }
}

static void die(struct store *store, struct span *span, const struct ending *ending) {
  if (task_owns(span)) { /* its history has the error, and its next slot is the retry */
    store_remove_span(store, span);
    return;
  }
  if (batch_counts(span)) batch_note_failure(store, span, bytes_in(ending->message));
  item_move(store, span, ITEM_DEAD, 0);
  if (ending->policy->has_on_dead) queue_on_dead(store, span, bytes_in(ending->message));
}

static void record_error(struct store *store, const struct span *span,
                         const struct ending *ending) {
  struct item_error error = {span->attempts + 1, store_now_us(store), bytes_in(ending->message),
                             bytes_in(ending->traceback)};
  for (int64_t id = span->id; id < span->id + span->count; id++) store_add_error(store, id, &error);
}

static void fail(struct store *store, struct span *span, const struct ending *ending) {
  record_error(store, span, ending);
  span->attempts++;
  if (ending->outcome == OUTCOME_DEAD ||
      policy_gives_up(ending->policy, span->attempts, batch_counts(span))) {
    die(store, span, ending);
  } else {
    queue_put_off(store, span, ending->delay_us);
  }
}

static void crash(struct store *store, struct span *span, const struct ending *ending) {
  record_error(store, span, ending);
  if (++span->crashes >= MOST_CRASHES) {
    die(store, span, ending);
  } else {
    queue_put_off(store, span, 0);
  }
}

static void suspend(struct store *store, struct span *span, const struct ending *ending) {
  queue_put_off(store, span, 0);
  /* In a chunk, an item without a key may share the ending of those with one. */
  if (ending->delay_us == 0 || (ending->suspends_key && span->key[0] == '\0')) return;
  store_set_rest(store, span->queue, ending->suspends_key ? span->key : "",
                 store_now_us(store) + ending->delay_us, bytes_in(ending->message));
  store_raise_epoch(store);
}

static void end_span(struct store *store, struct span *span, const struct ending *ending) {
  bool has_started = ending->outcome != OUTCOME_RELEASED;
  if (has_started && (span->flags & FLAG_UNIQUE_UNTIL_START)) {
    span->unique_size = 0;
    store_update_standing(store, span);
  }
  if (has_started && task_owns(span)) task_note_run(store, span, ending);
  if (!ending->keeps_claim) span->owner = 0;
  switch (ending->outcome) {
    case OUTCOME_DONE:
      succeed(store, span, ending->policy);
      break;
    case OUTCOME_RETRY:
    case OUTCOME_DEAD:
      fail(store, span, ending);
      break;
    case OUTCOME_CRASHED:
      crash(store, span, ending);
      break;
    case OUTCOME_SUSPENDED:
      suspend(store, span, ending);
      break;
    case OUTCOME_REQUEUED:
      span->place = store_new_place(store);
      store_update_standing(store, span);
      queue_put_off(store, span, 0);
      break;
    default:
      queue_put_off(store, span, ending->delay_us);
  }
}

/* Items that were pushed one at a time are a span each, so their endings would be a query each.
 * These spans are read at once, by id, and kept equal to their rows. */
static GArray *read_ahead(struct store *store, struct ending *const *endings, size_t count) {
  GArray *ahead = spans_new();
  if (count < 2) return ahead;
  g_autoptr(GArray) ids = id_list_new();
  for (size_t i = 0; i < count; i++) {
    struct range range = endings[i]->ids;
    int64_t stop = range.id + range.count;
    for (int64_t id = MAX(range.id, stop - IDS_AHEAD); id < stop; id++) id_list_add(ids, id);
  }
  store_spans_ending_at(store, ids, ahead);
  return ahead;
}

static int compare_with_span(const void *id, const void *span) {
  int64_t wanted = *(const int64_t *)id;
  return (wanted > span_last_id(span)) - (wanted < ((const struct span *)span)->id);
}

static struct span *find_ahead(const GArray *ahead, int64_t id) {
  if (ahead->len == 0) return NULL;
  return bsearch(&id, ahead->data, ahead->len, sizeof(struct span), compare_with_span);
}

/* The state of item_end_all. */
struct ender {
  struct store *store;
  GArray *ahead;
  GArray *batches; /* the ids of those to advance */
  struct ending *ending;
  guint next_result;
  const struct policy *turn_policy; /* of the queue whose turn was last set back */
  int64_t turn_priority;
};

/* Items come back in the order of their claim, so the turn goes to the first of each priority. */
static void set_turn_back(struct ender *ender, const struct span *span) {
  const struct policy *policy = ender->ending->policy;
  if (ender->turn_policy == policy && ender->turn_priority == span->priority) return;
  ender->turn_policy = policy;
  ender->turn_priority = span->priority;
  store_set_turn(ender->store, span->queue, span->priority,
                 span->key[0] != '\0' ? span->key : LAST_TURN);
}

static void end_part(struct ender *ender, struct span *span) {
  struct ending *ending = ender->ending;
  if (!item_is_held_by(span, ending->owner)) return;
  struct span *rest = find_ahead(ender->ahead, span_last_id(span));
  int64_t end = span->id + span->count;
  store_cut_span(ender->store, span, ending->ids);
  if (rest != NULL) {
    rest->id = span->id + span->count;
    rest->count = end - rest->id;
  }
  store_results(ender->store, span, ending, &ender->next_result);
  if (ending->keeps_turn) set_turn_back(ender, span);
  end_span(ender->store, span, ending);
  ending->ended += span->count;
  GArray *batches = ender->batches;
  if (batches->len == 0 || g_array_index(batches, int64_t, batches->len - 1) != span->batch) {
    id_list_add(batches, span->batch);
  }
}

static void end_range(struct ender *ender) {
  struct range ids = ender->ending->ids;
  int64_t stop = ids.id + ids.count;
  for (const struct span *known; ids.id < stop && (known = find_ahead(ender->ahead, ids.id));) {
    struct span span = *known;
    ids.id = span.id + span.count;
    end_part(ender, &span);
  }
  if (ids.id >= stop) return;
  g_autoptr(GArray) spans = spans_new();
  store_spans_in(ender->store, (struct range){ids.id, stop - ids.id}, spans);
  for (guint i = 0; i < spans->len; i++) end_part(ender, SPAN_AT(spans, i));
}

void item_end_all(struct store *store, struct ending *const *endings, size_t count) {
  g_autoptr(GArray) ahead = read_ahead(store, endings, count);
  g_autoptr(GArray) batches = id_list_new();
  struct ender ender = {store, ahead, batches};
  for (size_t i = 0; i < count; i++) {
    ender.ending = endings[i];
    ender.ending->ended = ender.next_result = 0;
    end_range(&ender);
  }
  for (guint i = 0; i < batches->len; i++) batch_advance(store, g_array_index(batches, int64_t, i));
}

int64_t item_end(struct store *store, struct ending *ending) {
  item_end_all(store, &ending, 1);
  return ending->ended;
}
