#include "core/callback.h"

#include "base/clock.h"
#include "core/message.h"
#include "core/order.h"
#include "core/push.h"

#define PROGRESS_INTERVAL SECOND

bool callback_is_live(struct store *store, int64_t batch) {
  return stages_are_live(store, batch, CALLBACK_STAGE, CALLBACK_STAGE);
}

void callback_queue(struct store *store, const struct batch_row *row, enum batch_flag flag,
                    const char *name, struct bytes error) {
  if (!(row->flags & flag)) return;
  g_autoptr(GString) message = g_string_new(NULL);
  message_start(message, 3);
  message_add_bytes(message, bytes_of(name));
  message_add_number(message, row->state == BATCH_SUCCEEDED);
  message_add_bytes(message, error);
  struct item item = push_item_new(store, NULL, bytes_in_string(message));
  item.state = ITEM_HELD;
  item.batch = row->id;
  item.stage = CALLBACK_STAGE;
  push_own_item(store, CALLBACK_QUEUE, row->name, item);
}

void callback_release_next(struct store *store, int64_t batch) {
  g_autoptr(Selection) held = selection_new();
  struct batch_part part = {batch, STATE(HELD), CALLBACK_STAGE, CALLBACK_STAGE};
  if (!store_select_part(store, part, 1, held) || callback_is_live(store, batch)) return;
  item_move(SELECTED(held, 0), ITEM_READY, 0);
  order_save(store, held);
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
