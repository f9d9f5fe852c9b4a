#include "supervisor/connection_budget.h"

#include "base/clock.h"

/* A tenth of the budget is never given to processes, so that their jobs can always run SQL. */
static int64_t most_processes(int64_t budget) {
  return (budget - budget / 10) / OWN_CONNECTIONS;
}

int64_t budget_workers(int64_t budget, int64_t wanted, bool listens) {
  if (budget == 0) return wanted;
  return CLAMP(most_processes(budget) - (listens ? 3 : 1), 1, wanted);
}

/* The spares that the processes have, or may open at any moment. */
static int64_t committed_spares(const struct process_pool *pool) {
  int64_t count = 0;
  EACH_PROCESS(process, pool) {
    const struct connection_share *share = &process->status->store_connections;
    int held = share->held;
    count += MAX(share->allowed, held);
  }
  return count;
}

bool budget_has_room(const struct process_pool *pool, int64_t budget, bool is_essential) {
  if (budget == 0) return true;
  int64_t processes = pool->processes.length + 1;
  return processes + !is_essential <= most_processes(budget) &&
         processes * OWN_CONNECTIONS + committed_spares(pool) <= budget;
}

/* The spares are dealt out one at a time, up to these levels in turn. */
enum level { LEVEL_FIRST_WANTED, LEVEL_ONE, LEVEL_WANTED, LEVEL_HELD, LEVEL_ANY, LEVELS };

static int spares_at(enum level level, const struct connection_share *share) {
  if (level == LEVEL_FIRST_WANTED) return share->wanted > 0;
  if (level == LEVEL_ONE) return 1;
  if (level == LEVEL_WANTED) return share->wanted;
  return level == LEVEL_HELD ? share->held : G_MAXINT;
}

void budget_share(const struct process_pool *pool, int64_t budget) {
  int64_t count = pool->processes.length;
  if (budget == 0 || count == 0) return;
  /* The next process finds its own connections free, however long the jobs' statements take. */
  int64_t spares = budget - OWN_CONNECTIONS * MAX(count, MIN(count + 1, most_processes(budget)));
  /* Processes that load a smaller budget must still finish the jobs of those that retire. */
  spares = MAX(spares, 1);

  /* The deal starts with another process each second, so that none goes without for ever. */
  g_autofree struct connection_share **shares = g_new(struct connection_share *, count);
  int64_t place = clock_steady_us() / SECOND;
  EACH_PROCESS(process, pool) shares[place++ % count] = &process->status->store_connections;
  g_autofree int *dealt = g_new0(int, count);
  int64_t left = spares;
  for (enum level level = 0; level < LEVELS; level++) {
    for (int64_t before = -1; left != before;) {
      before = left;
      for (int64_t i = 0; i < count && left > 0; i++) {
        if (dealt[i] >= spares_at(level, shares[i])) continue;
        dealt[i]++;
        left--;
      }
    }
  }

  for (int64_t i = 0; i < count; i++) shares[i]->allowed = MIN(shares[i]->allowed, dealt[i]);
  int64_t unused = MAX(spares - committed_spares(pool), 0);
  for (int64_t i = 0; i < count; i++) {
    int allowed = shares[i]->allowed;
    int raise = (int)MIN(dealt[i] - allowed, unused);
    shares[i]->allowed = allowed + raise;
    unused -= raise;
  }
}
