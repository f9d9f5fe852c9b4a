#include "executor/estimate.h"

#include <glib.h>
#include <math.h>

/* A claim is at most so many times the last, in case that one's jobs were not typical. */
#define GROWTH 8
#define UNMEASURED_JOB_US 500
#define SHORT_JOB_US 50

struct estimate estimate_initial(void) {
  return (struct estimate){.jobs_per_claim = 1, .job_us = UNMEASURED_JOB_US};
}

void estimate_update(struct estimate *estimate, int64_t lasts_us) {
  if (estimate->started == 0) return;
  int64_t claim_us = MAX(lasts_us, CLAIM_US);
  /* The time in which the process was waiting for the store says nothing about the jobs. */
  int64_t elapsed_us = estimate->last_end_us - estimate->first_start_us;
  estimate->ends_per_us = (double)estimate->ended / (double)MAX(elapsed_us, 1);
  estimate->job_us = (double)(estimate->busy_us + 1) / (double)estimate->started;
  estimate->wait_share =
      fmax((double)estimate->waited / (double)estimate->started, estimate->wait_share / 2);
  estimate->mostly_writes =
      estimate->job_us < SHORT_JOB_US && estimate->writing_us > estimate->busy_us * 2 / 3;
  estimate->writing_us = 0;
  int64_t growth = lasts_us > 0 ? GROWTH * GROWTH : GROWTH;
  int64_t most =
      MIN(LARGEST_CLAIM, growth * MAX(estimate->started, estimate->jobs_per_claim / growth));
  estimate->jobs_per_claim = CLAMP((int64_t)((double)claim_us / estimate->job_us), 1, most);
  estimate->started = estimate->ended = estimate->waited = estimate->busy_us = 0;
}

int64_t estimate_slots(const struct estimate *estimate, int64_t jobs, int64_t most) {
  return CLAMP((int64_t)ceil((double)jobs * estimate->wait_share), 1, most);
}

int64_t estimate_starts(const struct estimate *estimate, int64_t jobs, int64_t slots,
                        int64_t lasts_us) {
  if ((double)jobs * estimate->wait_share <= (double)slots) return jobs;
  double at_once = (double)slots / estimate->wait_share;
  double as_slots_free = fmin(estimate->ends_per_us * (double)lasts_us, LARGEST_CLAIM);
  return MIN(jobs, (int64_t)fmax(at_once, as_slots_free));
}
