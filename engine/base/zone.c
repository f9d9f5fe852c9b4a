/* A zone file (RFC 8536) lists the past changes of offset, and ends with a yearly rule, in the form
 * of the TZ variable, for all later ones. A "fat" file lists changes up to 2037, and a "slim" one
 * only up to the last change of law.
 *
 * Neither library at hand can do this job. The C library holds one zone for the whole process, and
 * GLib 2.74 misreads some rules: it puts Europe/Dublin two hours off in winter. */
#include "base/zone.h"

#include <assert.h>
#include <glib.h>
#include <string.h>
#include <time.h>

#include "base/bytes.h"

enum { HOUR_S = 3600, DAY_S = 24 * HOUR_S };

struct period {
  int64_t start;
  int offset;
  char abbreviation[12];
};

/* A yearly change: `second` after the local midnight of a month's nth weekday. Week 5 is the last.
 */
struct yearly_change {
  int month, week, weekday, second;
};

struct zone {
  /* After the last listed change, `standard` and `daylight` alternate if has_daylight is set. */
  bool has_daylight;
  struct period standard, daylight;
  struct yearly_change to_daylight, to_standard;
  size_t count;
  struct period periods[]; /* in order; the first has always been in force */
};

/* Each take_ function moves *at past what it has read. */
static bool take_char(const char **at, char wanted) {
  if (**at != wanted) return false;
  ++*at;
  return true;
}

static bool take_number(const char **at, int low, int high, int *number) {
  if (!g_ascii_isdigit(**at)) return false;
  *number = (int)(g_ascii_strtoull(*at, (char **)at, 10) & G_MAXINT);
  return *number >= low && *number <= high;
}

/* Reads [+-]hours[:minutes[:seconds]]. */
static bool take_seconds(const char **at, int *total) {
  int sign = take_char(at, '-') ? -1 : 1, hours, minutes = 0, seconds = 0;
  take_char(at, '+');
  if (!take_number(at, 0, 167, &hours)) return false;
  if (take_char(at, ':') && !take_number(at, 0, 59, &minutes)) return false;
  if (take_char(at, ':') && !take_number(at, 0, 59, &seconds)) return false;
  *total = sign * (hours * HOUR_S + minutes * 60 + seconds);
  return true;
}

/* Reads "CET-1" or "<+03>-3", whose offsets count westward. With none, the period keeps its own. */
static bool take_period(const char **at, struct period *period) {
  bool is_quoted = take_char(at, '<');
  size_t size = strcspn(*at, is_quoted ? ">" : "+-0123456789,\n");
  g_strlcpy(period->abbreviation, *at, MIN(size + 1, sizeof period->abbreviation));
  *at += size;
  if (is_quoted && !take_char(at, '>')) return false;
  int west;
  if (take_seconds(at, &west)) period->offset = -west;
  return size > 0;
}

/* Reads ",M3.5.0/2". No zone has a rule that counts the days of the year instead. */
static bool take_change(const char **at, struct yearly_change *change) {
  change->second = 2 * HOUR_S;
  return take_char(at, ',') && take_char(at, 'M') && take_number(at, 1, 12, &change->month) &&
         take_char(at, '.') && take_number(at, 1, 5, &change->week) && take_char(at, '.') &&
         take_number(at, 0, 6, &change->weekday) &&
         (!take_char(at, '/') || take_seconds(at, &change->second));
}

static bool parse_rule(struct zone *zone, const char *at) {
  if (!take_char(&at, '\n')) return false;
  zone->has_daylight = strchr(at, ',') != NULL;
  if (!zone->has_daylight) return true; /* the last listed period goes on for ever */
  if (!take_period(&at, &zone->standard)) return false;
  zone->daylight.offset = zone->standard.offset + HOUR_S;
  return take_period(&at, &zone->daylight) && take_change(&at, &zone->to_daylight) &&
         take_change(&at, &zone->to_standard) && take_char(&at, '\n');
}

static uint64_t big_endian(const char *at, size_t size) {
  uint64_t value = 0;
  for (size_t i = 0; i < size; i++) value = value << 8 | (unsigned char)at[i];
  return value;
}

/* A file holds two blocks, of which the first has 32-bit times for old readers. */
struct block {
  size_t time_count, type_count, names_size;
  const char *times, *type_indexes, *types, *names;
};
enum { HEADER_SIZE = 44, TYPE_SIZE = 6 };

static bool take_block(struct bytes *file, size_t time_size, struct block *block) {
  if (file->size < HEADER_SIZE || memcmp(file->data, "TZif", 4) != 0) return false;
  uint64_t flag_count = big_endian(file->data + 20, 4) + big_endian(file->data + 24, 4);
  uint64_t leap_count = big_endian(file->data + 28, 4);
  block->time_count = big_endian(file->data + 32, 4);
  block->type_count = big_endian(file->data + 36, 4);
  block->names_size = big_endian(file->data + 40, 4);
  uint64_t size = HEADER_SIZE + (uint64_t)block->time_count * (time_size + 1) +
                  (uint64_t)block->type_count * TYPE_SIZE + block->names_size +
                  leap_count * (time_size + 4) + flag_count;
  if (size > file->size) return false;
  block->times = file->data + HEADER_SIZE;
  block->type_indexes = block->times + block->time_count * time_size;
  block->types = block->type_indexes + block->time_count;
  block->names = block->types + block->type_count * TYPE_SIZE;
  *file = (struct bytes){file->data + size, file->size - size};
  return true;
}

/* Returns NULL for anything but a zone file. A zero byte must follow the file's bytes. */
static struct zone *parse_file(struct bytes file) {
  struct block block;
  if (!take_block(&file, 4, &block) || !take_block(&file, 8, &block)) return NULL;
  size_t count = block.time_count + 1;
  g_autofree struct zone *zone = g_malloc0(sizeof *zone + count * sizeof zone->periods[0]);
  zone->count = count;
  for (size_t i = 0; i < count; i++) {
    size_t index = i == 0 ? 0 : big_endian(block.type_indexes + i - 1, 1);
    if (index >= block.type_count) return NULL;
    const char *type = block.types + index * TYPE_SIZE;
    size_t name = big_endian(type + 5, 1);
    struct period *period = &zone->periods[i];
    period->start = i == 0 ? INT64_MIN : (int64_t)big_endian(block.times + (i - 1) * 8, 8);
    period->offset = (int32_t)big_endian(type, 4);
    if (name >= block.names_size || period->offset <= -DAY_S || period->offset >= DAY_S)
      return NULL;
    g_strlcpy(period->abbreviation, block.names + name, sizeof period->abbreviation);
  }
  return parse_rule(zone, file.data) ? g_steal_pointer(&zone) : NULL;
}

static struct zone *load(const char *name, struct error *err) {
  if (strcmp(name, "UTC") == 0) { /* UTC works on a system with no zone files */
    struct zone *utc = g_malloc0(sizeof *utc + sizeof utc->periods[0]);
    utc->count = 1;
    utc->periods[0] = (struct period){INT64_MIN, 0, "UTC"};
    return utc;
  }

  const char *folder = g_getenv("TZDIR");
  if (folder == NULL || *folder == '\0') folder = "/usr/share/zoneinfo";
  g_autofree char *path = g_build_filename(folder, name, NULL);
  g_autofree char *data = NULL;
  gsize size;
  /* The capital rules out "localtime" and the leap-second zones under "right/". */
  bool is_name = g_ascii_isupper(name[0]) && strchr(name, '.') == NULL;
  if (is_name && g_file_get_contents(path, &data, &size, NULL)) {
    struct zone *zone = parse_file((struct bytes){data, size});
    if (zone == NULL) {
      error_set(err, ERROR_OUTSIDE, "cannot read the time zone in %s; reinstall the package tzdata",
                path);
    }
    return zone;
  }

  g_autofree char *europe = g_build_filename(folder, "Europe", NULL);
  if (is_name && !g_file_test(europe, G_FILE_TEST_IS_DIR)) {
    error_set(err, ERROR_OUTSIDE,
              "cannot use the time zone \"%s\": %s has no zone files; install the package tzdata",
              name, folder);
  } else {
    error_set(err, ERROR_INVALID,
              "unknown time zone \"%s\"; use an IANA name such as \"Europe/Berlin\" or \"UTC\"",
              name);
  }
  return NULL;
}

const struct zone *zone_find(const char *name, struct error *err) {
  /* Reading a file costs far more than using a zone, so the process keeps each one that it read. */
  static GHashTable *loaded;
  G_LOCK_DEFINE_STATIC(loaded);

  if (name == NULL) name = "UTC";
  G_LOCK(loaded);
  if (loaded == NULL) loaded = g_hash_table_new(g_str_hash, g_str_equal);
  struct zone *zone = g_hash_table_lookup(loaded, name);
  if (zone == NULL) {
    zone = load(name, err);
    if (zone != NULL) g_hash_table_insert(loaded, g_strdup(name), zone);
  }
  G_UNLOCK(loaded);
  return zone;
}

/* The local time of the change in that year. */
static int64_t change_in(const struct yearly_change *change, int year) {
  GDate date;
  g_date_clear(&date, 1);
  g_date_set_dmy(&date, 1, change->month, year);
  int days = (change->weekday + 7 - (int)g_date_get_weekday(&date)) % 7 + 7 * (change->week - 1);
  if (days >= g_date_get_days_in_month(change->month, year)) days -= 7;
  const int64_t julian_1970 = 719163;
  return (g_date_get_julian(&date) - julian_1970 + days) * DAY_S + change->second;
}

static const struct period *period_at(const struct zone *zone, int64_t time) {
  size_t low = 0, high = zone->count;
  while (high - low > 1) {
    size_t middle = low + (high - low) / 2;
    if (zone->periods[middle].start <= time) {
      low = middle;
    } else {
      high = middle;
    }
  }
  if (high < zone->count || !zone->has_daylight) return &zone->periods[low];

  struct tm parts;
  gmtime_r(&(time_t){time}, &parts);
  int year = MAX(parts.tm_year + 1900, 1);
  int64_t start = change_in(&zone->to_daylight, year) - zone->standard.offset;
  int64_t end = change_in(&zone->to_standard, year) - zone->daylight.offset;
  /* Until the rule's first change, the last listed period holds even where the rule differs. */
  int64_t latest = time >= MAX(start, end) ? MAX(start, end) : MIN(start, end);
  if (latest <= time && latest < zone->periods[low].start) return &zone->periods[low];
  bool is_daylight = start < end ? time >= start && time < end : time >= start || time < end;
  return is_daylight ? &zone->daylight : &zone->standard;
}

int64_t zone_offset(const struct zone *zone, int64_t time) {
  return period_at(zone, time)->offset;
}

const char *zone_abbreviation(const struct zone *zone, int64_t time) {
  return period_at(zone, time)->abbreviation;
}

bool zone_changes(const struct zone *zone, int64_t after, int64_t until, int64_t *change) {
  assert(after <= until);
  int64_t offset = zone_offset(zone, after);
  if (zone_offset(zone, until) == offset) return false;
  while (until - after > 1) {
    int64_t middle = after + (until - after) / 2;
    if (zone_offset(zone, middle) == offset) {
      after = middle;
    } else {
      until = middle;
    }
  }
  *change = until;
  return true;
}

bool zone_resolve(const struct zone *zone, int64_t local, int64_t *time, struct error *err) {
  /* No offset reaches a day, so only those of the day before and the day after can apply. */
  int64_t before = zone_offset(zone, local - DAY_S), after = zone_offset(zone, local + DAY_S);
  bool fits_before = zone_offset(zone, local - before) == before;
  bool fits_after = before != after && zone_offset(zone, local - after) == after;
  *time = local - (fits_before ? before : after);
  return fits_before != fits_after ||
         error_set(err, ERROR_INVALID, "the zone's clocks %s; give its offset from UTC",
                   fits_before ? "show that time twice" : "skip that time");
}
