/* pool.c: the connections that transactions borrow, within the process's share of the budget (see
 * base/connection_share.h). Any thread may take and give one. Nothing here waits for a connection
 * to come back, so the budget cannot cause a deadlock. */
#include <assert.h>

#include "base/clock.h"
#include "store/postgres/postgres.h"

#define IDLE_US (30 * SECOND)
#define KEPT_OPEN 2
/* A need for spares is remembered for this long. */
#define DEMAND_US SECOND

void pool_init(struct pool *pool, const struct store_options *options) {
  g_rec_mutex_init(&pool->mutex);
  pool->idle = g_ptr_array_new();
  pool->own_share.allowed = (int)options->most_connections - OWN_CONNECTIONS;
  pool->share = options->share != NULL ? options->share : &pool->own_share;
}

void pool_destroy(struct pool *pool) {
  while (pool->idle->len > 0) pgconn_close(g_ptr_array_steal_index(pool->idle, 0));
  g_ptr_array_unref(pool->idle);
  g_rec_mutex_clear(&pool->mutex);
}

static void count(struct pool *pool, int opened, int spares_lent) {
  g_rec_mutex_lock(&pool->mutex);
  pool->opened += opened;
  pool->spares_lent += spares_lent;
  assert(pool->opened >= 0 && pool->spares_lent >= 0);
  pool->share->held = MAX(pool->opened - 1, pool->spares_lent);
  g_rec_mutex_unlock(&pool->mutex);
}

/* The latest is used again, so that after a burst the others fall idle and are closed. */
struct pgconn *pool_take(struct postgres *postgres, struct error *err) {
  struct pool *pool = &postgres->pool;
  struct pgconn *conn;
  for (;;) {
    g_rec_mutex_lock(&pool->mutex);
    conn = pool->idle->len > 0 ? g_ptr_array_steal_index(pool->idle, pool->idle->len - 1) : NULL;
    if (conn == NULL) count(pool, +1, 0);
    g_rec_mutex_unlock(&pool->mutex);
    if (conn == NULL) break;
    if (pgconn_is_usable(conn)) return conn;
    pgconn_close(conn);
  }
  conn = pgconn_open(postgres, err);
  if (conn == NULL) {
    count(pool, -1, 0);
    return NULL;
  }
  conn->is_pooled = true;
  return conn;
}

/* Counts one more spare as lent, if the share allows that and `left_over` more. */
static bool reserve_spare(struct pool *pool, int left_over) {
  g_rec_mutex_lock(&pool->mutex);
  count(pool, 0, +1);
  bool fits = pool->spares_lent + left_over <= pool->share->allowed;
  /* Nothing tells how many jobs wait, so a process that is short asks for twice as many. */
  int wanted = fits ? pool->spares_lent : 2 * pool->spares_lent;
  if (left_over == 0 && wanted >= pool->share->wanted) {
    pool->share->wanted = wanted;
    pool->wanted_us = clock_steady_us();
  }
  if (!fits) count(pool, 0, -1);
  g_rec_mutex_unlock(&pool->mutex);
  return fits;
}

static struct pgconn *take_reserved(struct postgres *postgres, struct error *err) {
  struct pgconn *conn = pool_take(postgres, err);
  if (conn == NULL) {
    count(&postgres->pool, 0, -1);
    return NULL;
  }
  conn->is_spare = true;
  return conn;
}

struct pgconn *pool_take_spare(struct postgres *postgres, struct error *err) {
  if (reserve_spare(&postgres->pool, 0)) return take_reserved(postgres, err);
  error_set(err, ERROR_CONFLICT,
            "all connections that the setting \"connections\" allows are in use");
  return NULL;
}

/* The last spare is left for a job. */
struct pgconn *pool_take_aside(struct postgres *postgres, struct error *err) {
  if (reserve_spare(&postgres->pool, 1)) return take_reserved(postgres, err);
  return heartbeat_lend(postgres, err);
}

static void close_surplus(struct pool *pool) {
  while (pool->idle->len > 0 && pool->opened > 1 + MAX(pool->share->allowed, pool->spares_lent)) {
    pgconn_close(g_ptr_array_steal_index(pool->idle, 0));
  }
}

void pool_give(struct pgconn *conn, const char *ending) {
  struct pool *pool = &conn->postgres->pool;
  if (!conn->is_pooled) {
    assert(ending == NULL);
    heartbeat_take_back(conn->postgres);
    return;
  }
  if (ending != NULL) pgconn_send_once(conn, ending);
  if (conn->has_run_user_sql) pgconn_reset(conn);
  pgconn_flush(conn);
  if (conn->is_lost || libpq.flush(conn->handle) != 0) {
    pgconn_close(conn);
    return;
  }
  pgconn_want(conn); /* This drops the last result, which may be large. */
  conn->idle_since_us = clock_steady_us();
  g_rec_mutex_lock(&pool->mutex);
  count(pool, 0, -conn->is_spare);
  conn->is_spare = false;
  g_ptr_array_add(pool->idle, conn);
  close_surplus(pool);
  g_rec_mutex_unlock(&pool->mutex);
}

void pool_forget(const struct pgconn *conn) {
  count(&conn->postgres->pool, -1, -conn->is_spare);
}

void pool_trim(struct pool *pool) {
  g_rec_mutex_lock(&pool->mutex);
  int64_t now_us = clock_steady_us();
  close_surplus(pool);
  while (pool->idle->len > KEPT_OPEN &&
         now_us - ((struct pgconn *)pool->idle->pdata[0])->idle_since_us > IDLE_US) {
    pgconn_close(g_ptr_array_steal_index(pool->idle, 0));
  }
  if (now_us - pool->wanted_us > DEMAND_US) pool->share->wanted = pool->spares_lent;
  g_rec_mutex_unlock(&pool->mutex);
}

void pool_fill(struct postgres *postgres) {
  struct error ignored; /* Whoever needs a connection will try again. */
  if (!reserve_spare(&postgres->pool, 1)) return;
  struct pgconn *conns[KEPT_OPEN] = {take_reserved(postgres, &ignored)};
  conns[1] = pool_take(postgres, &ignored);
  for (int i = 0; i < KEPT_OPEN; i++) {
    if (conns[i] != NULL) pool_give(conns[i], NULL);
  }
}
