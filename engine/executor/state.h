/* state.h: the inside of an executor, shared by the files that make it up.
 *
 * The mutex guards all of it. The Lua thread holds it except while user code runs, and the watchdog
 * takes it only then. */
#pragma once

#include "base/clock.h"
#include "core/metrics.h"
#include "executor/job.h"
#include "executor/statement.h"

/* A claim is sized to take this long to run. Longer would save nothing, and would show. */
#define GROUP_US (5 * MILLISECOND)
/* After this long a turn starts no more jobs, and after STALL_US the watchdog settles it. */
#define TURN_US (20 * MILLISECOND)
#define STALL_US (40 * MILLISECOND)

struct consumer {
  struct executor *executor;
  char queue[NAME_SIZE];
  struct consumer_options options;
  struct reach reach;
  int64_t closes_us;
  int64_t most_closings;
  int64_t help_place;
  int64_t help_ends_us;
  GBytes *suspension;

  int64_t running;
  int64_t stopping;   /* jobs that have a loss, and have yet to end */
  int64_t slots;      /* that the store has for us */
  int64_t next_slots; /* that it will have after this transaction */
  int64_t new_slots;  /* of those, for what this transaction has claimed */
  bool is_active;     /* is in executor->active_consumers */
  struct reservation reservation, next_reservation;
  int64_t rated_starts; /* under `reservation` */
  bool is_rate_settled; /* by this transaction */

  /* Since the last claim, and what that suggests for the next. */
  int64_t started;
  int64_t waited; /* of those started */
  int64_t busy_us;
  int64_t group;
  double job_us;
  double wait_share;

  struct metrics metrics; /* that are not stored yet */
  bool has_metrics;
};

/* Why a job must stop, as another thread may find out. */
enum loss { LOST_NOTHING, LOST_ITEM, LOST_WRITES };

struct job {
  struct job_facts facts;
  struct executor *executor;
  GList link;  /* in executor->jobs, or executor->spare_jobs */
  GArray *ids; /* of range */
  bool has_slot;
  struct ad_hoc_job ad_hoc;

  int64_t started_us; /* 0 until it has */
  int64_t deadline_us;
  int64_t write_deadline_us; /* 0 unless it has a write open */
  int64_t frozen_mark_us;
  int64_t heap_bytes; /* that its slices have added */
  struct timer timer;
  struct waiter *waiter;
  GList woken_link;
  bool is_woken;
  _Atomic enum loss loss;

  bool is_uncommitted; /* it has written, or read, what the open transaction holds */
  int64_t last_commit; /* the number of the one with its latest writes */
  int64_t flushed_commit;
  struct waiter flush;
  struct session *session;
  struct statement *statement; /* that it waits for */
  GArray *locks;               /* of lock_release: what it holds */

  bool is_ending;
  bool is_forced;
  bool keeps_writes;
  struct ending ending;
  GBytes *result;
};

/* An ending that is not committed yet. */
struct pending {
  struct ending ending;
  bool is_uncommitted;  /* it stands or falls with the open transaction */
  bool is_last_failure; /* so it is counted as OUTCOME_DEAD */
};

/* The part of the prefetch that one consumer has yet to start. */
struct portion {
  struct consumer *consumer;
  size_t next;
  size_t stop;
};

struct judgement {
  struct crash_report crash_report;
  int64_t number;
  void (*stored)(void *context, int64_t number);
  void *context;
};

struct ledger {
  GSList *consumers;      /* those that have metrics */
  int64_t due_us;         /* when to store them */
  int64_t wall_offset_us; /* from steady time to the store's */
  bool is_stored;         /* by the open transaction */
};

struct executor {
  struct executor_options options;
  struct store *store;
  struct process_status *process_status;
  struct process_status own_status;
  struct job_counters *counters;
  struct job_counters own_counters;
  int64_t owner;
  int64_t former_owner; /* that it lost, and that no sibling will recover */
  int64_t next_owner;   /* the same, if it was added by the open transaction */

  uv_loop_t loop;
  uv_async_t bell; /* other threads wake the loop with it */
  struct timers *timers;
  struct timer alarm;
  bool is_listening;
  GRecMutex mutex;
  struct watchdog *watchdog;
  bool is_watchdog; /* it is the watchdog that holds the mutex */

  /* Consumers, and what they have in hand. */
  GHashTable *consumers;
  GPtrArray *active_consumers; /* those with slots */
  GSList *intakes;             /* for those that a backend feeds */
  char last_queue[NAME_SIZE];
  struct prefetch prefetch;
  GArray *portions;
  bool is_stale; /* what is in hand must not start */
  int64_t most_starts;

  /* Jobs. */
  struct job *job; /* executing */
  GQueue jobs;
  GQueue woken;
  GQueue spare_jobs;
  GPtrArray *flushing;
  struct job *answering; /* a request that waits for its sync: see owes_no_answer */
  bool has_answered;     /* since the last settle */
  int64_t last_serial;
  _Atomic int64_t turn_started_us;
  int64_t busy_us;   /* all the time for which jobs have executed */
  int64_t frozen_us; /* all the time for which waiting jobs could not have gone on */

  /* The shared transaction. */
  GArray *endings; /* of pending */
  guint endings_stored;
  GArray *savepoints;      /* for each open one, endings_stored as it began */
  int transactions;        /* how many of them are the user's */
  struct session *session; /* outside a job; see session.c */
  bool is_adopted; /* the outermost savepoint stands for a session, and is none in the store */
  bool has_job_writes;
  bool is_draft;     /* the access in progress is */
  bool is_broken;    /* the transaction was lost under open savepoints */
  GQueue statements; /* that are still streaming */
  int64_t upsets;
  _Atomic int64_t commits;
  int64_t synced; /* the last that executor_sync covered */

  /* What the next settle should look into. */
  atomic_bool should_look;
  bool owes_claim; /* it has looked since the last claim, but was not to claim then */
  bool has_news;
  bool wants_idle;
  bool is_idle;
  int64_t wake_us; /* Unix time */
  int64_t next_check_us;
  int64_t next_prune_us;
  GArray *crash_reports; /* of judgement */
  struct scheduler *scheduler;
  GQueue lock_waits;
  GArray *lock_releases;
  guint releases_stored;
  struct ledger ledger;

  /* In a test. */
  bool has_stopped_clock;
  GQueue naps;

  /* The store's last failure. */
  struct error fault;
  int64_t fault_us; /* 0 once it works again */
  int64_t fault_logged_us;
};

/* executor.c */
void executor_lock(struct executor *executor);
void executor_unlock(struct executor *executor);
/* Around what may block on another writer: the time is charged to no job. */
int64_t executor_freeze(struct executor *executor);
void executor_thaw(struct executor *executor, int64_t since_us);
void executor_listen(struct executor *executor);
/* A store that has failed is left alone for a while, unless a job has opened a transaction. */
bool executor_is_resting(const struct executor *executor);

/* job.c */
struct job *job_new(struct executor *executor, struct consumer *consumer, int64_t owner);
void job_add_item(struct job *job, const struct prefetch *prefetch, size_t index);
void job_free(struct job *job);
/* Gives the job a slice of time, and returns the time at its end. */
int64_t job_run(struct job *job, int64_t now_us);
void job_wake(struct job *job);
void job_lose(struct job *job, enum loss loss);
void job_postpone(struct job *job, int64_t by_us);
void job_show_deadline(struct job *job);
/* Starts the clock of transaction_limit, unless it runs. */
void job_note_write(struct job *job);
void job_force(struct job *job, enum outcome outcome, const char *message);

/* outcome.c */
void job_prepare_ending(struct job *job);
void job_hand_in(struct job *job, int64_t now_us);
/* Returns the entry that has it now, which may be an earlier one. */
struct pending *endings_add(struct executor *executor, const struct pending *pending);
void endings_store(struct executor *executor);
void endings_finish(struct executor *executor, bool committed);
void crash_report_store(struct executor *executor, const struct crash_report *crash_report);
char *deadline_message(const struct executor *executor, const struct consumer *consumer,
                       enum deadline_kind kind);

/* access.c */
/* Makes the executing job's session, if it has written, part of the shared transaction. */
void writes_gather(struct executor *executor);
/* Keeps or undoes all that the executing job has open. Fails on a deferred constraint. */
bool writes_close(struct executor *executor, bool keep, struct error *err);

/* settle.c */
void shared_begin(struct executor *executor);
void shared_adopt(struct executor *executor, struct session *session);
bool shared_commit(struct executor *executor, struct error *err);
void shared_abort(struct executor *executor, const struct error *cause);
void shared_register(struct executor *executor);
void shared_check_upsets(struct executor *executor);
/* Needs that no savepoint is open. */
bool executor_settle(struct executor *executor, bool may_claim);
void executor_note_fault(struct executor *executor, const struct error *cause);

/* consumer.c */
void consumer_free(void *consumer);
/* How many more of its jobs may run at once. Fills `row` unless that is 0. */
int64_t consumer_room(struct consumer *consumer, struct queue_row *row);
/* Both go through the queues with ready items; the first only reads. */
bool consumers_could_claim(struct executor *executor);
void consumers_claim(struct executor *executor);
bool consumers_hold_spare_slots(const struct executor *executor);
void consumers_store_slots(struct executor *executor);
void consumers_finish(struct executor *executor, bool committed);
void consumers_forget_slots(struct executor *executor);
void consumers_hand_back(struct executor *executor);
int64_t consumers_start(struct executor *executor, int64_t now_us);

/* ledger.c */
void ledger_add(const struct job *job, enum outcome outcome, int64_t now_us);
bool ledger_is_due(const struct executor *executor);
/* The commit must follow before any job runs. */
void ledger_store(struct executor *executor);
void ledger_finish(struct executor *executor, bool committed);

/* intake.c */
/* Sends the looks that are due, and returns when the next one is. */
int64_t intakes_send(struct executor *executor);
/* Whether a look must come before the executor is idle; it is then due. Needs a transaction. */
bool intakes_owe_look(struct executor *executor);
void intakes_forget_looks(struct executor *executor);

/* watchdog.c */
struct watchdog *watchdog_start(struct executor *executor);
void watchdog_stop(struct watchdog *watchdog);
/* Tells it that jobs are running, and whether one of them waits for a sync. */
void watchdog_rouse(struct watchdog *watchdog, bool wants_sync);
/* Retires a supervised process that has few left. Any thread may call it. */
void watchdog_check_descriptors(struct executor *executor);
/* The number of the last commit that is on disk. Fails once for each sync that did. */
bool watchdog_synced(struct watchdog *watchdog, int64_t *commit, struct error *err);

/* scheduler.c */
void scheduler_free(struct scheduler *scheduler);
int64_t scheduler_next_us(struct executor *executor);
void scheduler_store(struct executor *executor);
void scheduler_finish(struct executor *executor, bool committed);

/* locking.c */
bool locks_could_move(struct executor *executor);
bool locks_are_due(const struct executor *executor);
int64_t locks_next_us(const struct executor *executor);
void locks_store_releases(struct executor *executor);
void locks_store(struct executor *executor);
void locks_finish(struct executor *executor, bool committed);
void locks_release_all(struct job *job);
GArray *lock_releases_new(void);

/* session.c */
enum query_status session_run(struct statement *statement, const struct statement_request *request,
                              struct error *err);
void session_stop_waiting(struct statement *statement);
/* Whether the executing job, or else the code outside jobs, has a session with writes. */
bool session_is_pending(struct executor *executor);
void session_merge(struct executor *executor);
void session_drop(struct executor *executor, struct job *job);

/* stopped_clock.c */
guint jobs_awaiting_clock(const struct executor *executor);

/* statement.c */
struct query_plan statement_plan(struct statement *statement,
                                 const struct statement_request *request);
void statements_buffer(struct executor *executor);
void statements_drop(struct executor *executor);
