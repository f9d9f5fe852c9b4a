/* Text is first read into fields, by a format or by the look of each word, and the fields are then
 * checked and turned into a time. Every character must be understood and no field may come twice,
 * since a reader that passes over "+0200" or "PM" gives a wrong time without saying so. */
#include <glib.h>

#include "base/date.h"
#include "base/text.h"
#include "base/zone.h"

#define LETTERS G_CSET_a_2_z G_CSET_A_2_Z
#define SPACES " \t\r\n"

enum { UNSET = G_MININT };

struct fields {
  int year, month, day, day_of_year;
  int hour, minute, second, microsecond;
  int half_day;     /* 0 for AM and 12 for PM */
  int offset;       /* the seconds east of UTC, from digits */
  int named_offset; /* the same from a name, which counts only if there are no digits */
};

static const char *const months[] = {"January",  "February", "March",  "April",     "May",
                                     "June",     "July",     "August", "September", "October",
                                     "November", "December", NULL};
static const char *const weekdays[] = {"Monday", "Tuesday",  "Wednesday", "Thursday",
                                       "Friday", "Saturday", "Sunday",    NULL};

/* These are the names of RFC 5322, and common ones with one meaning. "IST" has three. */
static const struct {
  const char *name;
  int minutes;
} zone_names[] = {
    {"Z", 0},      {"UT", 0},     {"UTC", 0},     {"GMT", 0},     {"EST", -300}, {"EDT", -240},
    {"CST", -360}, {"CDT", -300}, {"MST", -420},  {"MDT", -360},  {"PST", -480}, {"PDT", -420},
    {"HST", -600}, {"ADT", -180}, {"AKST", -540}, {"AKDT", -480}, {"WET", 0},    {"WEST", 60},
    {"BST", 60},   {"CET", 60},   {"CEST", 120},  {"MET", 60},    {"MEST", 120}, {"MEZ", 60},
    {"MESZ", 120}, {"EET", 120},  {"EEST", 180},  {"SAST", 120},  {"HKT", 480},  {"SGT", 480},
    {"JST", 540},  {"KST", 540},  {"AWST", 480},  {"ACST", 570},  {"ACDT", 630}, {"AEST", 600},
    {"AEDT", 660}, {"NZST", 720}, {"NZDT", 780},
};

static bool set_once(int *field, int value) {
  if (*field != UNSET) return false;
  *field = value;
  return true;
}

/* Each take_ function moves *at past what it has read. */
static bool take_any(const char **at, const char *choices) {
  if (**at == '\0' || strchr(choices, **at) == NULL) return false;
  ++*at;
  return true;
}

static bool take_word(const char **at, const char *word) {
  size_t size = strlen(word);
  if (g_ascii_strncasecmp(*at, word, size) != 0 || g_ascii_isalpha((*at)[size])) return false;
  *at += size;
  return true;
}

static bool take_digits(const char **at, int least, int most, int *field) {
  int count = 0, value = 0;
  for (; count < most && g_ascii_isdigit(**at); count++) value = value * 10 + *(*at)++ - '0';
  return count >= least && set_once(field, value);
}

/* Reads a name, or three or more of its first letters, and returns its position from 1, or 0. */
static int take_name(const char **at, const char *const *names) {
  size_t size = strspn(*at, LETTERS);
  for (int i = 0; size >= 3 && names[i] != NULL; i++) {
    if (g_ascii_strncasecmp(*at, names[i], size) != 0) continue;
    *at += size;
    return i + 1;
  }
  return 0;
}

static bool take_short_year(const char **at, int first_year, struct fields *fields) {
  if (!take_digits(at, 2, 2, &fields->year)) return false;
  fields->year += fields->year + 1900 >= first_year ? 1900 : 2000;
  return true;
}

static bool take_fraction(const char **at, struct fields *fields) {
  size_t count = strspn(*at, G_CSET_DIGITS);
  if (!take_digits(at, 1, 6, &fields->microsecond)) return false;
  for (size_t i = count; i < 6; i++) fields->microsecond *= 10;
  *at += strspn(*at, G_CSET_DIGITS);
  return true;
}

static bool take_half_day(const char **at, struct fields *fields) {
  if (take_word(at, "am") || take_word(at, "a.m.")) return set_once(&fields->half_day, 0);
  return (take_word(at, "pm") || take_word(at, "p.m.")) && set_once(&fields->half_day, 12);
}

/* Reads +2, +02, +530, +0530, +5:30 or +05:30. */
static bool take_offset(const char **at, struct fields *fields) {
  int sign = **at == '-' ? -1 : 1, hours = UNSET, minutes = UNSET;
  if (!take_any(at, "+-")) return false;
  size_t count = strspn(*at, G_CSET_DIGITS);
  if (count > 4 || !take_digits(at, 1, count == 3 ? 1 : 2, &hours)) return false;
  if ((count > 2 || take_any(at, ":")) && !take_digits(at, 2, 2, &minutes)) return false;
  minutes = MAX(minutes, 0);
  int offset = sign * (hours * 3600 + minutes * 60), named = fields->named_offset;
  /* "GMT+2" and "EST-0500" are clear, but "EST+1" is not. */
  return hours < 24 && minutes < 60 && !g_ascii_isdigit(**at) &&
         (named == UNSET || named == 0 || named == offset) && set_once(&fields->offset, offset);
}

/* Reads an offset, a zone's name, or both, as in "GMT+0200". */
static bool take_zone(const char **at, struct fields *fields) {
  if (!g_ascii_isalpha(**at)) return take_offset(at, fields);
  for (size_t i = 0; i < G_N_ELEMENTS(zone_names); i++) {
    if (!take_word(at, zone_names[i].name)) continue;
    return set_once(&fields->named_offset, zone_names[i].minutes * 60) &&
           ((**at != '+' && **at != '-') || take_offset(at, fields));
  }
  /* After its offset, as in "+0530 IST", a name need not be known. */
  size_t size = strspn(*at, G_CSET_A_2_Z);
  *at += size;
  return size >= 3 && fields->offset != UNSET && set_once(&fields->named_offset, fields->offset);
}

/* Reads 9:30, 09:30:15.25 and so on. After ISO 8601's "T", colons and minutes may be left out. */
static bool take_time_of_day(const char **at, struct fields *fields) {
  if (!take_digits(at, 1, 2, &fields->hour)) return false;
  const bool has_colons = **at == ':';
  int *const rest[] = {&fields->minute, &fields->second};
  for (size_t i = 0; i < G_N_ELEMENTS(rest); i++) {
    if (has_colons ? !take_any(at, ":") : !g_ascii_isdigit(**at)) return !g_ascii_isdigit(**at);
    if (!take_digits(at, 2, 2, rest[i])) return false;
  }
  if (**at == '\0' || !g_ascii_isdigit((*at)[1]) || !take_any(at, ".,")) {
    return !g_ascii_isdigit(**at);
  }
  return take_fraction(at, fields);
}

/* Reads a date that starts with its year and has no month's name, and the time if it is joined. */
static bool take_numeric_date(const char **at, struct fields *fields) {
  size_t size = strspn(*at, G_CSET_DIGITS);
  size_t month_size = size == 4 && (*at)[4] != 'W' ? strspn(*at + 5, G_CSET_DIGITS) : 0;
  if (month_size == 1 || month_size == 2) {
    if (!take_digits(at, 4, 4, &fields->year) || !take_any(at, "-/.") ||
        !take_digits(at, 1, 2, &fields->month) || !take_any(at, "-/.") ||
        !take_digits(at, 1, 2, &fields->day) || g_ascii_isdigit(**at)) {
      return false;
    }
  } else { /* GLib knows the other dates of ISO 8601: 20260131, 2026-031 and 2026-W05-6. */
    size = strspn(*at, G_CSET_DIGITS "-Ww");
    g_autofree char *date = g_ascii_strup(*at, (gssize)size);
    g_autofree char *midnight = g_strconcat(date, "T00:00:00Z", NULL);
    g_autoptr(GDateTime) time = g_date_time_new_from_iso8601(midnight, NULL);
    if (time == NULL) return false;
    g_date_time_get_ymd(time, &fields->year, &fields->month, &fields->day);
    *at += size;
  }
  bool has_basic_time = **at == ' ' && strspn(*at + 1, G_CSET_DIGITS) == 6;
  return !take_any(at, has_basic_time ? " " : "Tt") || take_time_of_day(at, fields);
}

static bool take_number(const char **at, struct fields *fields) {
  size_t count = strspn(*at, G_CSET_DIGITS);
  const char *after = *at + count;
  if (count <= 2 && *after == ':') return take_time_of_day(at, fields);
  if (count >= 4 && fields->year == UNSET && fields->month == UNSET && fields->day == UNSET &&
      (count > 4 || *after == 'W' ||
       (take_any(&after, "-/.") && (g_ascii_isdigit(*after) || g_ascii_toupper(*after) == 'W')))) {
    return take_numeric_date(at, fields);
  }
  if (count == 4) return take_digits(at, 4, 4, &fields->year);
  if (count > 2) return false;
  if (fields->day != UNSET) return take_short_year(at, 1950, fields); /* as RFC 5322 says */
  take_digits(at, 1, 2, &fields->day);
  (void)(take_word(at, "st") || take_word(at, "nd") || take_word(at, "rd") || take_word(at, "th"));
  return true;
}

/* A month is known only by its name or by following the year, so 03/04/2026 has none. */
static bool read_words(const char *text, struct fields *fields) {
  for (const char *at = text; *(at += strspn(at, SPACES ",")) != '\0';) {
    bool has_date = fields->year != UNSET && fields->month != UNSET && fields->day != UNSET;
    bool in_date = !has_date && fields->hour == UNSET;
    int month = take_name(&at, months);
    bool ok = true;
    if (month != 0) {
      ok = set_once(&fields->month, month);
    } else if (take_name(&at, weekdays) != 0 || take_word(&at, "at")) {
      take_any(&at, "."); /* The weekday adds nothing, and publishers often get it wrong. */
    } else if (g_ascii_isdigit(*at)) {
      ok = take_number(&at, fields);
    } else if (in_date ? strchr("-/.", *at) != NULL
                       : fields->hour == UNSET && g_str_has_prefix(at, "- ")) {
      at++;
    } else if (*at == '(' || *at == '[') {
      /* A comment may name a zone, so it can be passed over only if the offset is known. */
      at += strcspn(at, ")]");
      ok = take_any(&at, ")]") && (fields->offset != UNSET || fields->named_offset != UNSET);
    } else if (fields->hour == UNSET) {
      /* In "2026-01-31-05:00", the end could be an offset or a time of day. */
      ok = (*at != '-' || (at > text && at[-1] == ' ')) && take_zone(&at, fields);
    } else if (fields->half_day != UNSET || !take_half_day(&at, fields)) {
      ok = take_zone(&at, fields);
    }
    if (!ok) return false;
  }
  return fields->year != UNSET && fields->month != UNSET && fields->day != UNSET;
}

/* Reads Unix seconds, as the fields of that time in UTC. */
static bool take_unix_time(const char **at, struct fields *fields) {
  if (!g_ascii_isdigit(**at)) return false;
  guint64 seconds = g_ascii_strtoull(*at, (char **)at, 10);
  if (seconds > DATE_LAST / SECOND) return false;
  g_autoptr(GDateTime) time = g_date_time_new_from_unix_utc((gint64)seconds);
  g_date_time_get_ymd(time, &fields->year, &fields->month, &fields->day);
  fields->hour = g_date_time_get_hour(time);
  fields->minute = g_date_time_get_minute(time);
  fields->second = g_date_time_get_second(time);
  return set_once(&fields->offset, 0);
}

/* strptime would not do: it passes over %Z, takes "26" for the year 26, and has no fractions.
 * If the format is at fault rather than the text, *unknown is set to its bad conversion. */
static bool take_format(const char **at, const char *format, struct fields *fields, char *unknown) {
  for (bool ok = true; *format != '\0'; format++) {
    if (g_ascii_isspace(*format)) {
      *at += strspn(*at, SPACES);
      continue;
    }
    if (*format != '%' || format[1] == '\0') {
      if (!take_any(at, (char[]){*format, '\0'})) return false;
      continue;
    }
    format += strchr("-_:", format[1]) != NULL && format[2] != '\0' ? 2 : 1;
    if (strchr("ekl", *format) != NULL) take_any(at, " ");
    // clang-format off
    switch (*format) {
      case 'Y': ok = take_digits(at, 4, 4, &fields->year); break;
      case 'y': ok = take_short_year(at, 1969, fields); break; /* as POSIX says */
      case 'm': ok = take_digits(at, 1, 2, &fields->month); break;
      case 'b': case 'B': case 'h':
        ok = set_once(&fields->month, take_name(at, months)) && fields->month != 0; break;
      case 'd': case 'e': ok = take_digits(at, 1, 2, &fields->day); break;
      case 'j': ok = take_digits(at, 1, 3, &fields->day_of_year); break;
      case 'a': case 'A': ok = take_name(at, weekdays) != 0; break;
      case 'H': case 'k': case 'I': case 'l': ok = take_digits(at, 1, 2, &fields->hour); break;
      case 'p': case 'P': ok = take_half_day(at, fields); break;
      case 'M': ok = take_digits(at, 1, 2, &fields->minute); break;
      case 'S': ok = take_digits(at, 1, 2, &fields->second); break;
      case 'f': ok = take_fraction(at, fields); break;
      case 'z': case 'Z': ok = take_zone(at, fields); break;
      case 's': ok = take_unix_time(at, fields); break;
      case 'F': ok = take_format(at, "%Y-%m-%d", fields, unknown); break;
      case 'D': ok = take_format(at, "%m/%d/%y", fields, unknown); break;
      case 'T': ok = take_format(at, "%H:%M:%S", fields, unknown); break;
      case 'R': ok = take_format(at, "%H:%M", fields, unknown); break;
      case 'r': ok = take_format(at, "%I:%M:%S %p", fields, unknown); break;
      case 'n': case 't': ok = take_format(at, " ", fields, unknown); break;
      case '%': ok = take_any(at, "%"); break;
      default: *unknown = *format; ok = false;
    }
    // clang-format on
    if (!ok) return false;
  }
  return true;
}

/* Checks the fields, and counts the seconds from 1970 to them as if they were in UTC. */
static bool count_seconds(struct fields fields, int64_t *local) {
  int hour = MAX(fields.hour, 0), minute = MAX(fields.minute, 0), second = MAX(fields.second, 0);
  if (fields.half_day != UNSET) {
    if (fields.half_day == 0 ? hour > 12 : hour == 0 || hour > 23) return false;
    hour = hour % 12 + fields.half_day;
  }
  bool ends_day = hour == 24 && minute == 0 && second == 0 && fields.microsecond <= 0;
  if ((hour > 23 && !ends_day) || minute > 59 || second > 60) return false;

  int days = 0;
  if (fields.day_of_year != UNSET && fields.month == UNSET && fields.day == UNSET) {
    days = fields.day_of_year - 1;
    if (days < 0 || fields.year < 1 || days > 364 + g_date_is_leap_year(fields.year)) return false;
  }
  if (fields.month == UNSET && fields.day != UNSET) return false;
  g_autoptr(GDateTime) midnight =
      g_date_time_new_utc(fields.year, fields.month == UNSET ? 1 : fields.month,
                          fields.day == UNSET ? 1 : fields.day, 0, 0, 0);
  if (midnight == NULL) return false;
  /* Unix time has no leap second, so one counts as the second before it. */
  *local = g_date_time_to_unix(midnight) + ((days * INT64_C(24) + hour) * 60 + minute) * 60 +
           MIN(second, 59);
  return true;
}

/* Web pages have no-break spaces in dates, and many programs put a narrow one before "PM". */
static char *with_plain_spaces(const char *text) {
  GString *plain = g_string_new(text);
  g_string_replace(plain, "\u00a0", " ", 0);
  g_string_replace(plain, "\u202f", " ", 0);
  return g_string_free(plain, FALSE);
}

bool date_parse(const char *text, const char *format, const char *zone_name, int64_t *time_us,
                struct error *err) {
  const struct zone *zone = zone_find(zone_name, err);
  if (zone == NULL) return false;

  struct fields fields = {UNSET, UNSET, UNSET, UNSET, UNSET, UNSET,
                          UNSET, UNSET, UNSET, UNSET, UNSET};
  g_autofree char *plain_text = with_plain_spaces(text);
  g_autofree char *plain_format = format != NULL ? with_plain_spaces(format) : NULL;
  const char *at = plain_text + strspn(plain_text, SPACES);
  char unknown = '\0';
  bool ok = format == NULL ? read_words(at, &fields)
                           : take_format(&at, plain_format, &fields, &unknown) &&
                                 at[strspn(at, SPACES)] == '\0';
  if (unknown != '\0') {
    return error_set(err, ERROR_INVALID, "the format \"%s\" has %%%c, which cannot be read", format,
                     g_ascii_isgraph(unknown) ? unknown : '?');
  }

  char shown[100];
  text_copy(shown, sizeof shown, bytes_of(text));
  if (ok && fields.year == UNSET) {
    return error_set(err, ERROR_INVALID, "\"%s\" is not a time, since it has no year", shown);
  }
  int64_t local, time;
  if (!ok || !count_seconds(fields, &local)) {
    if (format != NULL) {
      return error_set(err, ERROR_INVALID, "\"%s\" is not a time in the format \"%s\"", shown,
                       format);
    }
    return error_set(err, ERROR_INVALID,
                     "\"%s\" is not a time; write it like \"2026-01-31T09:30:00Z\"", shown);
  }

  int offset = fields.offset != UNSET ? fields.offset : fields.named_offset;
  if (offset != UNSET) {
    time = local - offset;
  } else if (!zone_resolve(zone, local, &time, err)) {
    return error_prefix(err, "cannot read \"%s\" in %s", shown, zone_name);
  }
  *time_us = time * SECOND + MAX(fields.microsecond, 0);
  return (*time_us >= DATE_FIRST && *time_us <= DATE_LAST) ||
         error_set(err, ERROR_INVALID, "\"%s\" is outside the years 1 to 9999 in UTC", shown);
}
