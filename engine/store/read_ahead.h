/* read_ahead.h: sending several reads to a server in one round trip. It is private to the store.
 *
 * The rules read one thing after another, and each read would wait for the network. Two ways spare
 * them most of that, and neither changes what a read finds.
 *
 * Prediction. Transactions of one routine, such as a push or a poll, nearly always make the same
 * reads. So the store remembers which read followed which, and sends the likely next ones along
 * with one that it has to send. An answer is used only if that very statement, with the same
 * arguments, does come next, with no write in between. A wrong guess wastes a read, so a SELECT
 * of the engine's may have no effect that matters; drawing an id from a sequence only leaves a gap.
 *
 * Gathering is for reads that differ each time, such as one for each queue. See store_gather. */
#pragma once

#include "store/sql.h"

struct read_ahead *read_ahead_new(struct store *store);
void read_ahead_free(struct read_ahead *ahead);

/* sql_select on a server. */
Rows read_ahead_select(struct read_ahead *ahead, const char *sql, const struct argument *arguments);
/* Gives the arguments that a read will have, which cannot be guessed from its earlier ones. */
void read_ahead_hint(struct read_ahead *ahead, const char *sql, const struct argument *arguments);
/* Drops the answers that were read ahead, since the store is about to change. */
void read_ahead_note_write(struct read_ahead *ahead);
/* The same at the end of a transaction. */
void read_ahead_note_end(struct read_ahead *ahead);
