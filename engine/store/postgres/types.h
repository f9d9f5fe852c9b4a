/* types.h: what the store adds to base/postgres/types.h. Its own values travel in binary. */
#pragma once

#include "store/postgres/connection.h"

/* A cell of a result of the engine's own SQL. It borrows its bytes from the result. */
struct value binary_value(const PGresult *result, int row, int column);

/* Looks up the types that parameters_adapt needs, and then calls it. conn->result must hold the
 * server's description of the statement. */
bool parameters_fit(struct parameters *parameters, struct pgconn *conn, bool only_reads,
                    struct error *err);
