#include "base/clock.h"

#include <glib.h>
#include <math.h>
#include <string.h>

int64_t clock_wall_us(void) {
  return g_get_real_time();
}

int64_t clock_steady_us(void) {
  return g_get_monotonic_time();
}

int64_t clock_left_us(int64_t until_us) {
  int64_t left_us = until_us - clock_steady_us();
  return MAX(left_us, 0);
}

static int64_t unit_us(const char *text, size_t size) {
  static const struct {
    const char *name;
    int64_t us;
  } units[] = {{"ms", MILLISECOND}, {"s", SECOND}, {"m", MINUTE},
               {"h", HOUR},         {"d", DAY},    {"w", 7 * DAY}};
  for (size_t i = 0; i < G_N_ELEMENTS(units); i++) {
    if (strlen(units[i].name) == size && memcmp(units[i].name, text, size) == 0) return units[i].us;
  }
  return 0;
}

bool clock_parse_duration(const char *text, int64_t *duration_us) {
  double total = 0;
  const char *at = text;
  do {
    char *end;
    double amount = g_ascii_strtod(at, &end);
    if (end == at || end != at + strspn(at, "0123456789.")) return false;
    bool bare = at == text && *end == '\0';
    end += strspn(end, " ");
    size_t letters = strspn(end, "abcdefghijklmnopqrstuvwxyz");
    int64_t unit = bare ? SECOND : unit_us(end, letters);
    if (unit == 0) return false;
    total += amount * (double)unit;
    at = end + letters + strspn(end + letters, " ");
  } while (*at != '\0');
  if (total > (double)CLOCK_LONGEST) return false;
  *duration_us = llround(total);
  return true;
}
