#include "core/schedule.h"

#include <glib.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>

#include <cmocka.h>

#include "base/date.h"

static int64_t at(const char *text) {
  struct error err;
  int64_t time_us = 0;
  if (!date_parse(text, NULL, NULL, &time_us, &err)) fail_msg("%s", err.message);
  return time_us;
}

static struct schedule *must_parse(const char *expression, const char *zone) {
  struct error err;
  struct schedule *schedule = schedule_new(expression, zone, &err);
  if (schedule == NULL) fail_msg("%s", err.message);
  return schedule;
}

static void expect_slots(const char *expression, const char *zone, const char *start,
                         const char *slots) {
  struct schedule *schedule = must_parse(expression, zone);
  g_auto(GStrv) expected = g_strsplit(slots, " ", -1);
  int64_t slot_us = at(start);
  for (char **slot = expected; *slot != NULL; slot++) {
    slot_us = schedule_next(schedule, slot_us);
    if (slot_us != at(*slot)) {
      fail_msg("\"%s\" in %s from %s: %s, not %s", expression, zone, start, date_format(slot_us),
               *slot);
    }
  }
  schedule_free(schedule);
}

static void expect_refusal(const char *expression, const char *zone, const char *words) {
  struct error err;
  if (schedule_new(expression, zone, &err) != NULL) fail_msg("accepted \"%s\"", expression);
  if (strstr(err.message, words) == NULL) fail_msg("no \"%s\" in: %s", words, err.message);
}

static void agrees_with_other_cron_libraries(void **state) {
  const char *folder = g_getenv("LUAJOBS_TEST_DATA");
  if (folder == NULL) skip();
  g_autofree char *path = g_build_filename(folder, "cron.tsv", NULL);
  g_autofree char *text = NULL;
  assert_true(g_file_get_contents(path, &text, NULL, NULL));
  g_auto(GStrv) lines = g_strsplit(g_strchomp(text), "\n", -1);
  assert_true(g_strv_length(lines) > 1);
  for (char **line = lines + 1; *line != NULL; line++) {
    g_auto(GStrv) cells = g_strsplit(*line, "\t", 4);
    if (strcmp(cells[3], "invalid") == 0) {
      expect_refusal(cells[0], cells[1], "cannot use the schedule");
    } else {
      expect_slots(cells[0], cells[1], cells[2], cells[3]);
    }
  }
}

static void a_skipped_time_runs_after_the_gap(void **state) {
  expect_slots("30 2 * * *", "Europe/Amsterdam", "2023-03-25T12:00Z",
               "2023-03-26T01:00Z 2023-03-27T00:30Z");
  expect_slots("0 12 * * *", "Pacific/Apia", "2011-12-29T23:00Z", /* a whole day was skipped */
               "2011-12-30T10:00Z 2011-12-30T22:00Z");
}

static void a_repeated_time_runs_once(void **state) {
  expect_slots("30 2 * * *", "Europe/Amsterdam", "2025-10-25T12:00Z",
               "2025-10-26T00:30Z 2025-10-27T01:30Z");
}

static void a_wildcard_runs_straight_through(void **state) {
  expect_slots("*/15 * * * *", "Europe/Amsterdam", "2025-10-26T00:40Z",
               "2025-10-26T00:45Z 2025-10-26T01:00Z 2025-10-26T01:15Z 2025-10-26T01:30Z "
               "2025-10-26T01:45Z 2025-10-26T02:00Z");
}

static void finds_rare_and_distant_dates(void **state) {
  expect_slots("0 0 * 2 MON#5", "UTC", "2072-03-01", "2112-02-29");
  expect_slots("0 12 1 7 *", "Europe/Berlin", "2050-01-01", "2050-07-01T10:00Z");
  expect_slots("0 0 L,15 * *", "UTC", "1968-02-01", "1968-02-15 1968-02-29");
  expect_slots("0 0 * * sat-sun", "UTC", "2026-01-01", "2026-01-03 2026-01-04 2026-01-10");
}

static void a_refusal_names_the_field(void **state) {
  expect_refusal("60 * * * * *", "UTC", "second field \"60\": expected a number from 0 to 59");
  expect_refusal("*/0 * * * *", "UTC", "minute field \"*/0\": expected a step");
  expect_refusal("0 22-2 * * *", "UTC", "hour field \"22-2\": the range runs backwards");
  expect_refusal("0 0 * JUNE *", "UTC", "month field \"JUNE\": did not expect \"E\"");
  expect_refusal("0 0 * * 1-5#2", "UTC", "day-of-week field");
  expect_refusal("0 0 30 2 *", "UTC", "can never fire: no day in the day-of-month field");
  expect_refusal("0 0 * *", "UTC", "but found 4");
  expect_refusal("@reboot", "UTC", "expected @hourly");
}

static void a_zone_must_be_an_iana_name(void **state) {
  const char *zones[] = {"Mars/Base", "+02:00",    "UTC+2",  "/usr/share/zoneinfo/UTC",
                         "",          "localtime", "Europe", "Europe/../UTC"};
  for (size_t i = 0; i < G_N_ELEMENTS(zones); i++) {
    expect_refusal("@daily", zones[i], "unknown time zone");
  }
}

static void every_counts_from_the_epoch(void **state) {
  struct schedule *schedule = schedule_every(90 * SECOND);
  assert_int_equal(schedule_next(schedule, -1), 0);
  assert_int_equal(schedule_next(schedule, 0), 90 * SECOND);
  assert_int_equal(schedule_next(schedule, 179 * SECOND), 180 * SECOND);
  assert_int_equal(schedule_next(schedule, NEVER), NEVER);
  assert_int_equal(schedule_latest(schedule, 0, 900 * SECOND), 900 * SECOND);
  assert_int_equal(schedule_latest(schedule, 90 * SECOND, 179 * SECOND), NEVER);
  schedule_free(schedule);
}

static void latest_spans_ten_years_of_seconds(void **state) {
  struct schedule *schedule = must_parse("* * * * * *", "America/New_York");
  assert_int_equal(schedule_latest(schedule, at("2016-01-01"), at("2026-01-01T00:00:07.5Z")),
                   at("2026-01-01T00:00:07Z"));
  schedule_free(schedule);
}

/* The model for the property test: each field is a range with a step. */
enum { MINUTES, HOURS, DAYS, WEEKDAYS, FIELD_COUNT };
struct range {
  bool star;
  int first, last, step;
};

static struct range random_range(GRand *random, int low, int high, GString *expression) {
  struct range range = {g_rand_boolean(random), low, high, g_rand_int_range(random, 1, 4)};
  if (range.star) {
    g_string_append_printf(expression, "*/%d ", range.step);
    return range;
  }
  /* Low values are likelier, because clocks change in the small hours. */
  range.first = g_rand_int_range(random, low, g_rand_boolean(random) ? low + 4 : high + 1);
  range.last = g_rand_int_range(random, range.first, high + 1);
  g_string_append_printf(expression, "%d-%d/%d ", range.first, range.last, range.step);
  return range;
}

static bool in_range(struct range range, int value) {
  return value >= range.first && value <= range.last && (value - range.first) % range.step == 0;
}

static bool model_matches(const struct range *model, time_t wall) {
  struct tm parts;
  gmtime_r(&wall, &parts);
  bool day = in_range(model[DAYS], parts.tm_mday);
  bool weekday = in_range(model[WEEKDAYS], parts.tm_wday);
  return in_range(model[MINUTES], parts.tm_min) && in_range(model[HOURS], parts.tm_hour) &&
         (model[DAYS].star || model[WEEKDAYS].star ? day && weekday : day || weekday);
}

/* Watches the zone's clock for six days, as cron itself would, and compares the last five. */
static void compare_with_model(const char *expression, const struct range *model,
                               const char *zone_name, int64_t start_us) {
  struct schedule *schedule = must_parse(expression, zone_name);
  g_autoptr(GTimeZone) zone = g_time_zone_new_identifier(zone_name);
  bool fixed = !model[MINUTES].star && !model[HOURS].star;
  int64_t latest_us = NEVER, next_us = schedule_next(schedule, start_us), reached = 0;

  for (int64_t now_us = start_us - DAY; now_us <= start_us + 5 * DAY; now_us += MINUTE) {
    int interval = g_time_zone_find_interval(zone, G_TIME_TYPE_UNIVERSAL, now_us / SECOND);
    int64_t wall = now_us / SECOND + g_time_zone_get_offset(zone, interval);
    bool due = false;
    for (int64_t w = fixed && reached != 0 ? reached + 60 : wall; w <= wall; w += 60) {
      due = due || model_matches(model, w);
    }
    reached = MAX(reached, wall);
    if (now_us <= start_us) continue;
    if (due != (now_us == next_us)) {
      fail_msg("\"%s\" in %s differs at %s", expression, zone_name, date_format(now_us));
    }
    if (due) next_us = schedule_next(schedule, latest_us = now_us);
  }
  assert_int_equal(schedule_latest(schedule, start_us, start_us + 5 * DAY), latest_us);
  schedule_free(schedule);
}

static void agrees_with_a_search_minute_by_minute(void **state) {
  static const char *const changes[][2] = {
      {"UTC", "2024-02-29"},
      {"Europe/Berlin", "2025-03-30"},
      {"Europe/Berlin", "2025-10-26"},
      {"America/Santiago", "2024-04-07"},
      {"America/Santiago", "2024-09-08"},
      {"Australia/Lord_Howe", "2024-04-07"},
      {"Australia/Lord_Howe", "2024-10-06"},
      {"Pacific/Apia", "2011-12-30"},
  };
  g_autoptr(GRand) random = g_rand_new_with_seed(1);
  for (size_t round = 0; round < 160; round++) {
    g_autoptr(GString) expression = g_string_new(NULL);
    struct range model[FIELD_COUNT];
    model[MINUTES] = random_range(random, 0, 59, expression);
    model[HOURS] = random_range(random, 0, 23, expression);
    model[DAYS] = random_range(random, 1, 31, expression);
    g_string_append(expression, "* ");
    model[WEEKDAYS] = random_range(random, 0, 6, expression);
    const char *const *change = changes[round % G_N_ELEMENTS(changes)];
    compare_with_model(expression->str, model, change[0],
                       at(change[1]) - g_rand_int_range(random, 0, 4 * 24 * 60) * MINUTE);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(agrees_with_other_cron_libraries),
      cmocka_unit_test(a_skipped_time_runs_after_the_gap),
      cmocka_unit_test(a_repeated_time_runs_once),
      cmocka_unit_test(a_wildcard_runs_straight_through),
      cmocka_unit_test(finds_rare_and_distant_dates),
      cmocka_unit_test(a_refusal_names_the_field),
      cmocka_unit_test(a_zone_must_be_an_iana_name),
      cmocka_unit_test(every_counts_from_the_epoch),
      cmocka_unit_test(latest_spans_ten_years_of_seconds),
      cmocka_unit_test(agrees_with_a_search_minute_by_minute),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
