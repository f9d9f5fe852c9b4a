/* callback.h: a batch's callbacks. Each is an item, held until those before it have ended. Its
 * payload is its name, whether the batch had succeeded when it was queued, and an error. */
#pragma once

#include "core/stage.h"

/* Does nothing unless the batch has the callback of that flag. */
void callback_queue(struct store *store, const struct batch_row *row, enum batch_flag flag,
                    const char *name, struct bytes error);
/* Queues on_progress if it is time to, and says so. The caller stores the row. */
bool callback_report_progress(struct store *store, struct batch_row *row);
void callback_release_next(struct store *store, int64_t batch);
bool callback_is_live(struct store *store, int64_t batch);
