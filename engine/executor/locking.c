#include "executor/locking.h"

#include "executor/access.h"
#include "executor/state.h"

/* A release wakes the line. A lock that expires, or whose holder is killed, does not. */
#define RECHECK_US (100 * MILLISECOND)

struct lock_release {
  GBytes *name;
  int64_t token;
  int64_t ticket; /* if it is a place in line that is given up */
};

static void clear_release(void *release) {
  g_bytes_unref(((struct lock_release *)release)->name);
}

GArray *lock_releases_new(void) {
  GArray *releases = g_array_new(false, false, sizeof(struct lock_release));
  g_array_set_clear_func(releases, clear_release);
  return releases;
}

static struct lock_release *release_at(GArray *releases, guint index) {
  return &g_array_index(releases, struct lock_release, index);
}

static void add_release(GArray *releases, struct bytes name, int64_t token, int64_t ticket) {
  struct lock_release release = {g_bytes_new(name.data, name.size), token, ticket};
  g_array_append_val(releases, release);
}

static void forget_held(struct job *job, int64_t token) {
  for (guint i = 0; job != NULL && job->locks != NULL && i < job->locks->len; i++) {
    if (release_at(job->locks, i)->token == token) g_array_remove_index_fast(job->locks, i);
  }
}

void lock_wait_begin(struct lock_wait *wait, struct executor *executor, struct lock_request request,
                     int64_t patience_us) {
  struct job *job = executor->job;
  request.holder = job != NULL ? job->facts.serial : 0;
  request.item = job != NULL ? job->facts.item.id : 0;
  *wait = (struct lock_wait){.executor = executor,
                             .job = job,
                             .request = request,
                             .gives_up_us = clock_steady_us() + patience_us,
                             .link.data = wait};
  executor_lock(executor);
  if (patience_us > 0) executor_listen(executor);
  g_queue_push_tail_link(&executor->lock_waits, &wait->link);
  executor_unlock(executor);
}

static void unlist(struct lock_wait *wait) {
  g_queue_unlink(&wait->executor->lock_waits, &wait->link);
  wait->executor = NULL;
}

void lock_wait_end(struct lock_wait *wait) {
  struct executor *executor = wait->executor;
  if (executor == NULL) return;
  executor_lock(executor);
  if (wait->executor != NULL) { /* unless the watchdog has just answered it */
    const struct lock_request *request = &wait->request;
    if (request->ticket != 0)
      add_release(executor->lock_releases, request->name, 0, request->ticket);
    unlist(wait);
  }
  executor_unlock(executor);
}

bool executor_release_lock(struct executor *executor, struct bytes name, int64_t token,
                           struct error *err) {
  executor_lock(executor);
  forget_held(executor->job, token);
  add_release(executor->lock_releases, name, token, 0);
  bool ok = true;
  if (executor->job == NULL && executor->savepoints->len == 0) {
    shared_begin(executor);
    ok = shared_commit(executor, err) && executor_sync(executor, err);
  }
  executor_unlock(executor);
  return ok;
}

void locks_release_all(struct job *job) {
  for (guint i = 0; i < job->locks->len; i++) {
    const struct lock_release *held = release_at(job->locks, i);
    add_release(job->executor->lock_releases, bytes_in(held->name), held->token, 0);
  }
}

bool executor_find_lock(struct executor *executor, struct bytes name, struct lock_row *row) {
  if (!lock_find(executor->store, name, row)) return false;
  for (guint i = 0; i < executor->lock_releases->len; i++) {
    const struct lock_release *release = release_at(executor->lock_releases, i);
    if (release->ticket == 0 && (release->token == 0 || release->token == row->token) &&
        bytes_equal(bytes_in(release->name), name)) {
      return false;
    }
  }
  return true;
}

static bool is_due(const struct lock_wait *wait, int64_t now_us) {
  return wait->request.ticket == 0 || now_us >= wait->gives_up_us;
}

bool locks_are_due(const struct executor *executor) {
  if (executor->lock_releases->len > 0) return true;
  int64_t now_us = executor->lock_waits.length > 0 ? clock_steady_us() : 0;
  for (GList *link = executor->lock_waits.head; link != NULL; link = link->next) {
    if (is_due(link->data, now_us)) return true;
  }
  return false;
}

int64_t locks_next_us(const struct executor *executor) {
  int64_t next_us = executor->lock_waits.length > 0 ? clock_steady_us() + RECHECK_US : NEVER;
  for (GList *link = executor->lock_waits.head; link != NULL; link = link->next) {
    next_us = MIN(next_us, ((const struct lock_wait *)link->data)->gives_up_us);
  }
  return next_us;
}

/* Of those in line for one lock, only the first can be next, so a long line costs one look. */
static bool can_grant(struct executor *executor, struct lock_wait *wait, GHashTable *asked) {
  struct lock_request *request = &wait->request;
  request->owner = executor->owner;
  if (request->takes &&
      !g_hash_table_add(asked, g_bytes_new_static(request->name.data, request->name.size)) &&
      request->ticket != 0) {
    return false;
  }
  return lock_can_grant(executor->store, request);
}

static GHashTable *names_new(void) {
  return g_hash_table_new_full(g_bytes_hash, g_bytes_equal, (GDestroyNotify)g_bytes_unref, NULL);
}

bool locks_could_move(struct executor *executor) {
  if (executor->lock_waits.length == 0) return false;
  g_autoptr(GHashTable) asked = names_new();
  for (GList *link = executor->lock_waits.head; link != NULL; link = link->next) {
    if (can_grant(executor, link->data, asked)) return true;
  }
  return false;
}

void locks_store_releases(struct executor *executor) {
  for (; executor->releases_stored < executor->lock_releases->len; executor->releases_stored++) {
    const struct lock_release *release =
        release_at(executor->lock_releases, executor->releases_stored);
    if (release->ticket != 0) {
      lock_leave_line(executor->store, bytes_in(release->name), release->ticket);
    } else {
      lock_release(executor->store, bytes_in(release->name), release->token);
    }
  }
}

void locks_store(struct executor *executor) {
  locks_store_releases(executor);
  if (executor->lock_waits.length == 0) return;
  g_autoptr(GHashTable) asked = names_new();
  int64_t now_us = clock_steady_us();
  for (GList *link = executor->lock_waits.head; link != NULL; link = link->next) {
    struct lock_wait *wait = link->data;
    struct lock_request *request = &wait->request;
    wait->is_granted = can_grant(executor, wait, asked);
    wait->is_answered = wait->is_granted || now_us >= wait->gives_up_us;
    if (wait->is_granted && request->takes) {
      wait->token = lock_grant(executor->store, request, &wait->was_held);
    }
    if (wait->is_answered && request->ticket != 0) {
      lock_leave_line(executor->store, request->name, request->ticket);
    } else if (!wait->is_answered && request->ticket == 0) {
      request->ticket = lock_join_line(executor->store, request);
      wait->has_joined = true;
    }
  }
}

static void hand_over(struct executor *executor, struct lock_wait *wait) {
  struct job *job = wait->job;
  if (job != NULL && wait->is_granted && wait->request.takes) {
    /* A token must not be given twice, even after a power cut. */
    job->last_commit = executor->commits;
    forget_held(job, wait->token);
    if (job->locks == NULL) job->locks = lock_releases_new();
    if (wait->request.ttl_us == 0) add_release(job->locks, wait->request.name, wait->token, 0);
  }
  unlist(wait);
  waiter_wake(&wait->waiter);
}

void locks_finish(struct executor *executor, bool committed) {
  if (committed && executor->releases_stored > 0) {
    g_array_remove_range(executor->lock_releases, 0, executor->releases_stored);
  }
  executor->releases_stored = 0;
  for (GList *link = executor->lock_waits.head, *next; link != NULL; link = next) {
    next = link->next;
    struct lock_wait *wait = link->data;
    if (wait->has_joined && !committed) wait->request.ticket = 0;
    bool is_answered = wait->is_answered && committed;
    wait->is_answered = wait->has_joined = false;
    if (is_answered) hand_over(executor, wait);
  }
}
