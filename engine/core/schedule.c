/* The search counts in seconds, of the two kinds that zone.h describes: a "time" is Unix time, and
 * a "local" time is what the zone's clocks show. A cron expression matches local times. */
#include "core/schedule.h"

#include <assert.h>
#include <glib.h>

#include "base/date.h"
#include "base/zone.h"
#include "core/cron.h"

#define DAY_S (DAY / SECOND)
/* The rarest date, 29 February on a given weekday, can be 40 years away. */
#define SEARCH_S (DAY_S * 366 * 41)
/* This is longer than any jump of a zone's clocks, and shorter than the time between two jumps. */
#define JUMP_S (2 * DAY_S)

struct schedule {
  int64_t interval_us; /* 0 for a cron expression */
  struct cron cron;
  const struct zone *zone;
};

static bool has(uint64_t set, int value) {
  return (set >> value & 1) != 0;
}

static int days_left_in_month(const GDate *date) {
  return g_date_get_days_in_month(g_date_get_month(date), g_date_get_year(date)) -
         g_date_get_day(date);
}

static bool day_matches(const struct cron *cron, const GDate *date) {
  int day = g_date_get_day(date), left = days_left_in_month(date);
  int weekday = (int)g_date_get_weekday(date) % 7;
  bool by_day = has(cron->days, day) || (cron->last_day && left == 0);
  bool by_weekday = has(cron->weekdays[(day - 1) / 7], weekday) ||
                    (left < 7 && has(cron->last_weekdays, weekday));
  return cron->either_day ? by_day || by_weekday : by_day && by_weekday;
}

/* The first matching second of a day from `second` on, or DAY_S or more if there is none. */
static int next_second(const struct cron *cron, int second) {
  while (second < DAY_S) {
    if (!has(cron->hours, second / 3600)) {
      second += 3600 - second % 3600;
    } else if (!has(cron->minutes, second / 60 % 60)) {
      second += 60 - second % 60;
    } else if (!has(cron->seconds, second % 60)) {
      second++;
    } else {
      break;
    }
  }
  return second;
}

/* The first match from `local` on, or NEVER if there is none by the day of last_local. */
static int64_t next_local(const struct cron *cron, int64_t local, int64_t last_local) {
  while (local <= last_local) {
    int64_t since_year_1 = local - DATE_FIRST / SECOND;
    assert(since_year_1 >= 0);
    int64_t midnight = local - since_year_1 % DAY_S;
    GDate date;
    g_date_clear(&date, 1);
    g_date_set_julian(&date, (guint32)(since_year_1 / DAY_S + 1));

    if (!has(cron->months, g_date_get_month(&date))) {
      midnight += days_left_in_month(&date) * DAY_S;
    } else if (day_matches(cron, &date)) {
      int second = next_second(cron, (int)(local - midnight));
      if (second < DAY_S) return midnight + second;
    }
    local = midnight + DAY_S;
  }
  return NEVER;
}

/* The first local time that the clocks had not reached before `time`. Searching from there is what
 * makes a fixed time run once: it takes in a gap that ends now, and leaves out an hour that
 * repeats. */
static int64_t first_new_local(const struct zone *zone, int64_t time) {
  int64_t reached = time - 1 + zone_offset(zone, time - 1), change;
  if (zone_changes(zone, time - JUMP_S, time, &change)) {
    int64_t before_change = change - 1 + zone_offset(zone, change - 1);
    reached = MAX(reached, before_change);
  }
  return reached + 1;
}

/* The first slot from `time` on. Each round assumes that the offset stays as it is, and starts
 * again from wherever that turns out to be wrong. */
static int64_t next_time(const struct schedule *schedule, int64_t time) {
  const int64_t last = MIN(time + SEARCH_S, DATE_LAST / SECOND);
  for (;;) {
    int64_t offset = zone_offset(schedule->zone, time);
    int64_t from =
        schedule->cron.fixed_time ? first_new_local(schedule->zone, time) : time + offset;
    int64_t local = next_local(&schedule->cron, from, last + offset);
    if (local == NEVER) return NEVER;

    int64_t slot = MAX(time, local - offset), checked = MIN(slot, time + JUMP_S);
    if (zone_changes(schedule->zone, time, checked, &time)) continue;
    if (checked == slot) return slot;
    time = MAX(checked, slot - JUMP_S); /* no change on the way can bring a slot nearer than this */
  }
}

struct schedule *schedule_new(const char *expression, const char *zone, struct error *err) {
  assert(expression != NULL);
  struct schedule schedule = {.zone = zone_find(zone, err)};
  if (schedule.zone == NULL) return NULL;
  bool ok = cron_parse(&schedule.cron, expression, err);
  if (ok && next_local(&schedule.cron, 0, SEARCH_S) == NEVER) {
    ok = error_set(err, ERROR_INVALID,
                   "it can never fire: no day in the day-of-month field fits the month and "
                   "day-of-week fields");
  }
  if (!ok) {
    error_prefix(err, "cannot use the schedule \"%.200s\"", expression);
    return NULL;
  }
  return g_memdup2(&schedule, sizeof schedule);
}

struct schedule *schedule_every(int64_t interval_us) {
  assert(interval_us > 0);
  struct schedule schedule = {.interval_us = interval_us};
  return g_memdup2(&schedule, sizeof schedule);
}

void schedule_free(struct schedule *schedule) {
  g_free(schedule);
}

int64_t schedule_next(const struct schedule *schedule, int64_t after_us) {
  if (after_us >= DATE_LAST) return NEVER;
  after_us = MAX(after_us, DATE_FIRST + JUMP_S * SECOND); /* so that every local time has a date */

  if (schedule->interval_us > 0) {
    int64_t past_us = after_us % schedule->interval_us;
    return after_us - past_us + (past_us < 0 ? 0 : schedule->interval_us);
  }
  int64_t slot = next_time(schedule, date_seconds(after_us) + 1);
  return slot == NEVER ? NEVER : slot * SECOND;
}

/* This bisects with schedule_next, so that the rules are not written again backwards. */
int64_t schedule_latest(const struct schedule *schedule, int64_t after_us, int64_t until_us) {
  int64_t latest_us = NEVER;
  until_us = MIN(until_us, DATE_LAST);
  /* Every other probe is at the start, which settles the usual case of no further slot at once. */
  for (bool halve = false; after_us < until_us; halve = !halve) {
    int64_t probe_us = halve ? after_us + (until_us - after_us) / 2 : after_us;
    int64_t slot_us = schedule_next(schedule, probe_us);
    if (slot_us <= until_us) {
      after_us = latest_us = slot_us;
    } else {
      until_us = probe_us;
    }
  }
  return latest_us;
}
