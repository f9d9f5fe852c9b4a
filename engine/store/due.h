/* due.h: when the upkeep next has something to do. One statement answers for all of its duties. */
#pragma once

#include "store/store.h"

enum duty {
  DUTY_ITEMS,
  DUTY_SUSPENSIONS,
  DUTY_LOCKS,
  DUTY_OFFERS,
  DUTY_BATCHES,
  DUTY_NEW_SIGNALS,
  DUTY_KEPT_SIGNALS,
  DUTY_LIMITS,
  DUTY_ORPHANS,
  DUTY_SCHEDULES,
  DUTIES,
};

/* Sets each duty's time, which is NEVER if it has nothing to do. */
void store_read_duties(struct store *store, int64_t due_us[DUTIES]);
/* The earliest of those. */
int64_t store_next_due_us(struct store *store);
