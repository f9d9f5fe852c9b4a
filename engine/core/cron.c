#include "core/cron.h"

#include <assert.h>
#include <glib.h>
#include <string.h>

enum { SECONDS, MINUTES, HOURS, DAYS, MONTHS, WEEKDAYS, FIELD_COUNT };

static const struct field {
  const char *title;
  int low, high;
  const char *names; /* three letters for each value from the lowest */
} fields[FIELD_COUNT] = {
    [SECONDS] = {"second", 0, 59, ""},
    [MINUTES] = {"minute", 0, 59, ""},
    [HOURS] = {"hour", 0, 23, ""},
    [DAYS] = {"day-of-month", 1, 31, ""},
    [MONTHS] = {"month", 1, 12, "JANFEBMARAPRMAYJUNJULAUGSEPOCTNOVDEC"},
    [WEEKDAYS] = {"day-of-week", 0, 7, "SUNMONTUEWEDTHUFRISAT"},
};

static const struct {
  const char *name, *expression;
} shorthands[] = {
    {"@yearly", "0 0 1 1 *"}, {"@annually", "0 0 1 1 *"}, {"@monthly", "0 0 1 * *"},
    {"@weekly", "0 0 * * 0"}, {"@daily", "0 0 * * *"},    {"@midnight", "0 0 * * *"},
    {"@hourly", "0 * * * *"},
};

/* Each take_ function moves *at past what it has read. */
static bool take_char(const char **at, char wanted) {
  if (g_ascii_toupper(**at) != wanted) return false;
  ++*at;
  return true;
}

static bool take_number(const char **at, int low, int high, int *number) {
  if (!g_ascii_isdigit(**at)) return false;
  char *end;
  guint64 value = g_ascii_strtoull(*at, &end, 10);
  *at = end;
  if (value < (guint64)low || value > (guint64)high) return false;
  *number = (int)value;
  return true;
}

static bool take_value(const char **at, const struct field *field, int *value, struct error *err) {
  *value = field->low;
  for (const char *name = field->names; *name != '\0'; name += 3, ++*value) {
    if (g_ascii_strncasecmp(*at, name, 3) != 0) continue;
    *at += 3;
    return true;
  }
  if (take_number(at, field->low, field->high, value)) return true;
  if (field->names[0] == '\0') {
    return error_set(err, ERROR_INVALID, "expected a number from %d to %d", field->low,
                     field->high);
  }
  return error_set(err, ERROR_INVALID, "expected a number from %d to %d, or a name such as %.3s",
                   field->low, field->high, field->names);
}

static bool take_range(const char **at, const struct field *field, uint64_t *set,
                       struct error *err) {
  int first = field->low, last = field->high, step = 1;
  if (!take_char(at, '*')) {
    if (!take_value(at, field, &first, err)) return false;
    if (take_char(at, '-')) {
      if (!take_value(at, field, &last, err)) return false;
    } else if (**at != '/') {
      last = first;
    }
  }
  if (field == &fields[WEEKDAYS] && first > 0 && last == 0) last = 7; /* as in SAT-SUN */
  if (first > last) {
    return error_set(err, ERROR_INVALID, "the range runs backwards; write it as %d-%d,%d-%d", first,
                     field->high, field->low, last);
  }
  if (take_char(at, '/') && !take_number(at, 1, G_MAXINT16, &step)) {
    return error_set(err, ERROR_INVALID, "expected a step from 1 to %d after \"/\"", G_MAXINT16);
  }
  assert(first >= 0 && last < 64);
  for (int value = first; value <= last; value += step) *set |= UINT64_C(1) << value;
  return true;
}

static bool take_weekdays(const char **at, struct cron *cron, struct error *err) {
  const char *start = *at;
  uint64_t set = 0;
  if (!take_range(at, &fields[WEEKDAYS], &set, err)) return false;
  set = (set | set >> 7) & 0x7f; /* 7 is Sunday too */

  bool single = strcspn(start, "*-/") >= (size_t)(*at - start);
  if (single && take_char(at, 'L')) {
    cron->last_weekdays |= set;
  } else if (single && take_char(at, '#')) {
    int week;
    if (!take_number(at, 1, G_N_ELEMENTS(cron->weekdays), &week)) {
      return error_set(err, ERROR_INVALID, "expected a number from 1 to 5 after \"#\"");
    }
    cron->weekdays[week - 1] |= set;
  } else {
    for (size_t week = 0; week < G_N_ELEMENTS(cron->weekdays); week++) cron->weekdays[week] |= set;
  }
  return true;
}

static bool parse_field(struct cron *cron, int index, const char *at, struct error *err) {
  uint64_t *sets[] = {&cron->seconds, &cron->minutes, &cron->hours, &cron->days, &cron->months};
  do {
    if (index == WEEKDAYS) {
      if (!take_weekdays(&at, cron, err)) return false;
    } else if (index == DAYS && take_char(&at, 'L')) {
      cron->last_day = true;
    } else if (!take_range(&at, &fields[index], sets[index], err)) {
      return false;
    }
  } while (take_char(&at, ','));
  return *at == '\0' || error_set(err, ERROR_INVALID, "did not expect \"%s\"", at);
}

bool cron_parse(struct cron *cron, const char *expression, struct error *err) {
  g_autofree char *copy = g_strdup(expression);
  const char *words[1 + FIELD_COUNT] = {"0"}; /* the seconds of an expression that has none */
  int count = 0;
  for (char *rest = copy, *word; (word = strsep(&rest, " \t\r\n")) != NULL;) {
    if (*word != '\0' && ++count <= FIELD_COUNT) words[count] = word;
  }
  if (count == 1 && words[1][0] == '@') {
    for (size_t i = 0; i < G_N_ELEMENTS(shorthands); i++) {
      if (g_ascii_strcasecmp(words[1], shorthands[i].name) == 0) {
        return cron_parse(cron, shorthands[i].expression, err);
      }
    }
    return error_set(err, ERROR_INVALID, "expected @hourly, @daily, @weekly, @monthly or @yearly");
  }
  if (count != FIELD_COUNT && count != FIELD_COUNT - 1) {
    return error_set(err, ERROR_INVALID,
                     "expected 5 fields (minute, hour, day of month, month, day of week), or 6 "
                     "with seconds first, but found %d",
                     count);
  }

  const char **texts = count == FIELD_COUNT ? words + 1 : words;
  *cron = (struct cron){
      .either_day = texts[DAYS][0] != '*' && texts[WEEKDAYS][0] != '*',
      .fixed_time = texts[MINUTES][0] != '*' && texts[HOURS][0] != '*',
  };
  for (int i = 0; i < FIELD_COUNT; i++) {
    if (!parse_field(cron, i, texts[i], err)) {
      return error_prefix(err, "in the %s field \"%s\"", fields[i].title, texts[i]);
    }
  }
  return true;
}
