/* The search counts in seconds, of two kinds: a "time" is Unix time, and a "wall" is what the
 * zone's clocks show, counted as if it were UTC. The fields match walls. */
#include "core/schedule.h"

#include <assert.h>
#include <glib.h>

#include "base/date.h"
#include "base/zone.h"
#include "core/cron.h"

#define DAY_S (DAY / SECOND)
/* The rarest date, 29 February on a given weekday, can be 40 years away. */
#define SEARCH_S (DAY_S * 366 * 41)
/* Longer than any jump of a zone's clocks, and shorter than the time between two jumps. */
#define JUMP_S (2 * DAY_S)

struct schedule {
  int64_t interval_us; /* 0 for a cron expression */
  struct cron cron;
  GTimeZone *zone;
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

/* The first match from `wall` on, or NEVER if there is none by the day of last_wall. */
static int64_t next_wall(const struct cron *cron, int64_t wall, int64_t last_wall) {
  while (wall <= last_wall) {
    int64_t since_year_1 = wall - DATE_FIRST / SECOND;
    int64_t midnight = wall - since_year_1 % DAY_S;
    GDate date;
    g_date_clear(&date, 1);
    g_date_set_julian(&date, (guint32)(since_year_1 / DAY_S + 1));

    if (!has(cron->months, g_date_get_month(&date))) {
      midnight += days_left_in_month(&date) * DAY_S;
    } else if (day_matches(cron, &date)) {
      int second = next_second(cron, (int)(wall - midnight));
      if (second < DAY_S) return midnight + second;
    }
    wall = midnight + DAY_S;
  }
  return NEVER;
}

static int64_t wall_at(GTimeZone *zone, int64_t time) {
  return time + zone_offset(zone, time);
}

/* The first wall that the clocks had not reached before `time`. Searching from there is what makes
 * a fixed time run once: it takes in a gap that ends now, and leaves out an hour that repeats. */
static int64_t first_new_wall(GTimeZone *zone, int64_t time) {
  int64_t reached = wall_at(zone, time - 1), change;
  if (zone_changes(zone, time - JUMP_S, time, &change)) {
    int64_t before_change = wall_at(zone, change - 1);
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
    int64_t from = schedule->cron.fixed_time ? first_new_wall(schedule->zone, time) : time + offset;
    int64_t wall = next_wall(&schedule->cron, from, last + offset);
    if (wall == NEVER) return NEVER;

    int64_t slot = MAX(time, wall - offset), checked = MIN(slot, time + JUMP_S);
    if (zone_changes(schedule->zone, time, checked, &time)) continue;
    if (checked == slot) return slot;
    time = MAX(checked, slot - JUMP_S); /* no change on the way can bring a slot nearer than this */
  }
}

static bool matches_some_date(const struct cron *cron, struct error *err) {
  if (next_wall(cron, 0, SEARCH_S) != NEVER) return true;
  return error_set(err, ERROR_INVALID,
                   "it can never fire: no day in the day-of-month field fits the month and "
                   "day-of-week fields");
}

struct schedule *schedule_new(const char *expression, const char *zone, struct error *err) {
  assert(expression != NULL);
  struct schedule schedule = {.zone = zone_find(zone, err)};
  if (schedule.zone == NULL) return NULL;
  if (!cron_parse(&schedule.cron, expression, err) || !matches_some_date(&schedule.cron, err)) {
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
  after_us = MAX(after_us, DATE_FIRST + JUMP_S * SECOND); /* so that every wall has a date */

  if (schedule->interval_us > 0) {
    int64_t past_us = after_us % schedule->interval_us;
    return after_us - past_us + (past_us < 0 ? 0 : schedule->interval_us);
  }
  int64_t slot = next_time(schedule, date_seconds(after_us) + 1);
  return slot == NEVER ? NEVER : slot * SECOND;
}

/* Bisects with schedule_next, so that the rules are not written again backwards. */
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
