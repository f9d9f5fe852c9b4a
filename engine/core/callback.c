#include "core/callback.h"

#include "base/clock.h"
#include "core/message.h"
#include "core/queue.h"

#define PROGRESS_INTERVAL SECOND

bool callback_is_live(struct store *store, int64_t batch) {
  return stages_are_live(store, batch, CALLBACK_STAGE, CALLBACK_STAGE);
}

void callback_queue(struct store *store, const struct batch_row *row, enum batch_flag flag,
                    const char *name, struct bytes error) {
  if (!(row->flags & flag)) return;
  struct span model = queue_model(store, CALLBACK_QUEUE, row->name);
  model.state = ITEM_HELD;
  model.batch = row->id;
  model.stage = CALLBACK_STAGE;
  g_autoptr(GString) message = g_string_new(NULL);
  message_start(message, 3);
  message_add_bytes(message, bytes_of(name));
  message_add_number(message, row->state == BATCH_SUCCEEDED);
  message_add_bytes(message, error);
  queue_push(store, &model, (struct bytes){message->str, message->len});
}

void callback_release_next(struct store *store, int64_t batch) {
  struct span span;
  if (part_first(store, (struct part){batch, ITEM_HELD, CALLBACK_STAGE, CALLBACK_STAGE}, &span) &&
      !callback_is_live(store, batch)) {
    store_cut_span(store, &span, (struct range){span.id, 1});
    stage_release(store, &span);
  }
}

bool callback_report_progress(struct store *store, struct batch_row *row) {
  if (!(row->flags & BATCH_ON_PROGRESS)) return false;
  int64_t now_us = store_now_us(store);
  if (llabs(now_us - row->reported_us) < PROGRESS_INTERVAL || callback_is_live(store, row->id)) {
    return false;
  }
  row->reported_us = now_us;
  callback_queue(store, row, BATCH_ON_PROGRESS, "on_progress", bytes_of(""));
  return true;
}
