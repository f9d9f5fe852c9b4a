/* presence.c: the connection, on a thread of its own, that shows that a process is alive and hears
 * others announce their commits.
 *
 * An owner lives while this connection holds its advisory lock. The server ends a connection that
 * has been idle for the host timeout, and only the heartbeat holds that off, so a host that is
 * frozen or cut off loses its lock without anyone comparing clocks. It never gets that one back. */
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/thread.h"
#include "store/postgres/postgres.h"
#include "store/sql.h"

#define BEATS_A_TIMEOUT 6
#define RECONNECT_US (500 * MILLISECOND)
/* A lock's second key has 32 bits. Two living owners are never that far apart. */
#define OWNER_KEY "(:owner % 2147483647)::int"

struct presence {
  struct postgres *postgres;
  GThread *thread;
  int bell;
  struct wire *wire; /* the thread's own */
  bool is_listening;
  int64_t last_owner; /* the store's own: the one that it last asked to hold */

  GMutex mutex;
  GCond answered;
  bool is_stopping;
  bool must_drop;
  void (*on_wake)(void *);
  void *context;
  int64_t wanted_owner; /* until it is answered */
  int64_t owner;        /* whose lock is held */
  int server_pid;
  struct error failure;
};

static void wake(struct presence *presence) {
  g_mutex_lock(&presence->mutex);
  void (*on_wake)(void *) = presence->on_wake;
  g_mutex_unlock(&presence->mutex);
  if (on_wake != NULL) on_wake(presence->context);
}

static bool connect_wire(struct presence *presence, struct error *err) {
  if (presence->wire != NULL) return true;
  presence->wire = wire_open(presence->postgres, err);
  int64_t timeout_ms = MIN(presence->postgres->options.absence_us, DAY) / MILLISECOND;
  return presence->wire != NULL &&
         wire_ask(presence->wire, "SELECT set_config('idle_session_timeout', :ms::text, false)",
                  ARGUMENTS(INT(ms, timeout_ms)), err) != NULL;
}

static void drop_wire(struct presence *presence) {
  if (presence->wire == NULL) return;
  g_clear_pointer(&presence->wire, wire_close);
  presence->is_listening = false;
  g_mutex_lock(&presence->mutex);
  presence->owner = 0;
  g_mutex_unlock(&presence->mutex);
  presence->postgres->losses++;
  wake(presence);
}

/* Does what other threads have asked for. */
static bool serve(struct presence *presence) {
  g_mutex_lock(&presence->mutex);
  int64_t owner = presence->wanted_owner;
  bool listens = presence->on_wake != NULL;
  bool must_drop = presence->must_drop;
  presence->must_drop = false;
  g_mutex_unlock(&presence->mutex);

  struct error err;
  if (must_drop && presence->wire != NULL) {
    wire_ask(presence->wire, "SELECT pg_advisory_unlock_all()", NO_ARGUMENTS, &err);
  }
  bool ok = connect_wire(presence, &err);
  if (ok && listens && !presence->is_listening) {
    ok = presence->is_listening = wire_ask(presence->wire, "LISTEN " CHANNEL, NO_ARGUMENTS, &err);
    wake(presence); /* for what it has missed */
  }
  if (owner == 0) return ok;
  ok = ok && wire_ask(presence->wire,
                      "SELECT pg_advisory_unlock_all(), pg_advisory_lock_shared(" OWNER_LOCK
                      ", " OWNER_KEY ")",
                      ARGUMENTS(INT(owner, owner)), &err);
  g_mutex_lock(&presence->mutex);
  presence->owner = ok ? owner : 0;
  presence->server_pid = ok ? libpq.backendPID(presence->wire->conn) : 0;
  presence->wanted_owner = 0;
  if (!ok) presence->failure = err;
  g_cond_signal(&presence->answered);
  g_mutex_unlock(&presence->mutex);
  return ok;
}

static bool hear_announcements(struct presence *presence) {
  bool has_news = false;
  bool is_sound = wire_is_sound(presence->wire);
  for (PGnotify *news; (news = libpq.notifies(presence->wire->conn)) != NULL; libpq.freemem(news)) {
    has_news = true;
  }
  if (has_news) wake(presence);
  return is_sound;
}

/* Returns false once it is to stop. */
static bool rest(struct presence *presence, int64_t until_us) {
  struct pollfd sockets[] = {
      {presence->bell, POLLIN},
      {presence->wire != NULL ? libpq.socket(presence->wire->conn) : -1, POLLIN}};
  poll(sockets, G_N_ELEMENTS(sockets), (int)(clock_left_us(until_us) / MILLISECOND) + 1);
  eventfd_t count;
  if (sockets[0].revents != 0) eventfd_read(presence->bell, &count);
  g_mutex_lock(&presence->mutex);
  bool goes_on = !presence->is_stopping;
  g_mutex_unlock(&presence->mutex);
  return goes_on;
}

static void *attend(void *context) {
  struct presence *presence = context;
  int64_t timeout_us = MIN(presence->postgres->options.absence_us, DAY);
  int64_t beat_us = 0;
  do {
    bool ok = serve(presence);
    if (ok && clock_steady_us() >= beat_us) {
      ok = wire_read_clock(presence->wire, clock_steady_us() + timeout_us / 2);
      beat_us = clock_steady_us() + timeout_us / BEATS_A_TIMEOUT;
    }
    if (!ok || !hear_announcements(presence)) {
      drop_wire(presence);
      beat_us = clock_steady_us() + RECONNECT_US;
    }
  } while (rest(presence, beat_us));
  struct error ignored; /* closing alone would free the lock a moment after this process has gone */
  if (presence->wire != NULL)
    wire_ask(presence->wire, "SELECT pg_advisory_unlock_all()", NO_ARGUMENTS, &ignored);
  wire_close(presence->wire);
  return NULL;
}

/* Starts it if need be, and returns it locked. */
static struct presence *lock_presence(struct postgres *postgres) {
  if (postgres->presence == NULL) {
    struct presence *presence = postgres->presence = g_new0(struct presence, 1);
    presence->postgres = postgres;
    presence->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    g_mutex_init(&presence->mutex);
    g_cond_init(&presence->answered);
    presence->thread = thread_start("presence", attend, presence);
  }
  g_mutex_lock(&postgres->presence->mutex);
  return postgres->presence;
}

static void ring_and_unlock(struct presence *presence) {
  eventfd_write(presence->bell, 1);
  g_mutex_unlock(&presence->mutex);
}

void postgres_listen(struct connection *connection, void (*on_wake)(void *), void *context) {
  struct presence *presence = lock_presence((struct postgres *)connection);
  presence->context = context;
  presence->on_wake = on_wake;
  ring_and_unlock(presence);
  pool_stock(presence->postgres);
}

bool postgres_hold(struct connection *connection, int64_t owner, struct error *err) {
  struct presence *presence = lock_presence((struct postgres *)connection);
  presence->wanted_owner = presence->last_owner = owner;
  eventfd_write(presence->bell, 1);
  while (presence->wanted_owner != 0) g_cond_wait(&presence->answered, &presence->mutex);
  bool holds = presence->owner == owner;
  if (!holds) *err = presence->failure;
  g_mutex_unlock(&presence->mutex);
  return holds;
}

/* The server is asked about this process too: the thread may not have noticed a loss yet. */
bool postgres_is_held(struct connection *connection, int64_t owner) {
  struct presence *presence = ((struct postgres *)connection)->presence;
  int64_t pid = 0;
  if (presence != NULL && presence->last_owner == owner) {
    g_mutex_lock(&presence->mutex);
    pid = presence->owner == owner ? presence->server_pid : -1;
    g_mutex_unlock(&presence->mutex);
  }
  return sql_int(
             connection->store,
             "SELECT count(*) FROM pg_locks"
             " WHERE locktype = 'advisory' AND classid = " OWNER_LOCK " AND objid = " OWNER_KEY
             "   AND objsubid = 2 AND :pid IN (0, pid)"
             "   AND database = (SELECT oid FROM pg_database WHERE datname = current_database())",
             ARGUMENTS(INT(owner, owner), INT(pid, pid))) > 0;
}

void presence_abandon(struct postgres *postgres) {
  if (postgres->presence == NULL) return;
  struct presence *presence = lock_presence(postgres);
  presence->must_drop = true;
  presence->owner = 0;
  ring_and_unlock(presence);
}

void presence_stop(struct postgres *postgres) {
  if (postgres->presence == NULL) return;
  struct presence *presence = lock_presence(postgres);
  presence->is_stopping = true;
  ring_and_unlock(presence);
  g_thread_join(presence->thread);
  g_cond_clear(&presence->answered);
  g_mutex_clear(&presence->mutex);
  close(presence->bell);
  g_clear_pointer(&postgres->presence, g_free);
}
