/* signals.h: each signal goes to one receiver, the oldest signal to the one that has waited
 * longest.
 *
 * To send a signal is only to store it as new. The upkeep then gives it to the first item in the
 * line of its name, or else keeps it. An item that joins a line makes one kept signal of that name
 * new again. So a kept signal has no receiver in line, and it makes no difference whether a signal
 * comes before the job asks, while it parks, or afterwards.
 *
 * A signal and a receiver meet by the times at which they came, and not by when the upkeep ran. One
 * that was sent after the receiver's deadline passes it by. */
#pragma once

#include "core/parking.h"

void signal_send(struct store *store, struct bytes name, struct bytes data, int64_t keep_us);

/* Delivers one increment of the new signals. It returns the time up to which receivers may now
 * time out, since no signal from before then is still on its way. */
int64_t signals_deliver(struct store *store);
/* Items have joined these lines. `names` is an array of struct bytes, which may repeat. */
void signals_expect(struct store *store, GArray *names);

/* These two are for a running job. `names` has one to a line. The first only reads. */
bool signal_is_kept(struct store *store, struct bytes names);
/* Takes a signal that came early, if one did, and stores it as the item's answer in `note`. */
bool signal_take(struct store *store, int64_t item, const struct parking *parking, GString *note);
