/* pool.c: the idle connections that transactions borrow. Any thread may take and give one. */
#include "base/clock.h"
#include "store/postgres/postgres.h"

#define IDLE_US (30 * SECOND)
#define KEPT_OPEN 2

/* The latest is used again, so that after a burst the others fall idle and are closed. */
struct pgconn *pool_take(struct postgres *postgres, struct error *err) {
  GPtrArray *idle = postgres->idle;
  for (;;) {
    g_mutex_lock(&postgres->pool_mutex);
    struct pgconn *conn = idle->len > 0 ? g_ptr_array_steal_index(idle, idle->len - 1) : NULL;
    if (idle->len >= KEPT_OPEN &&
        clock_steady_us() - ((struct pgconn *)idle->pdata[0])->idle_since_us > IDLE_US) {
      g_ptr_array_remove_index(idle, 0);
    }
    g_mutex_unlock(&postgres->pool_mutex);
    if (conn == NULL) return pgconn_open(postgres, err);
    if (pgconn_is_usable(conn)) return conn;
    pgconn_close(conn);
  }
}

void pool_give(struct pgconn *conn, const char *ending) {
  struct postgres *postgres = conn->postgres;
  if (ending != NULL) pgconn_send_once(conn, ending);
  if (conn->has_run_user_sql) pgconn_reset(conn);
  pgconn_flush(conn);
  if (conn->is_lost || libpq.flush(conn->handle) != 0) {
    pgconn_close(conn);
    return;
  }
  pgconn_want(conn); /* This drops the last result, which may be large. */
  conn->idle_since_us = clock_steady_us();
  g_mutex_lock(&postgres->pool_mutex);
  g_ptr_array_add(postgres->idle, conn);
  g_mutex_unlock(&postgres->pool_mutex);
}

void pool_fill(struct postgres *postgres) {
  struct error ignored; /* Whoever needs a connection will try again. */
  struct pgconn *conns[KEPT_OPEN];
  int count = 0;
  while (count < KEPT_OPEN && (conns[count] = pool_take(postgres, &ignored)) != NULL) count++;
  while (count > 0) pool_give(conns[--count], NULL);
}
