#include "base/zone.h"

#include <string.h>

/* GLib reads a zone's file again once nothing refers to it, which costs as much as a hundred
 * schedules. So this process-wide table keeps every zone that was used; they never change. */
static GHashTable *loaded;
G_LOCK_DEFINE_STATIC(loaded);

/* GLib also takes paths, offsets and POSIX rules such as "UTC+2", which means two hours west.
 * The capital rules out "localtime" and the leap-second zones under "right/". */
static bool is_zone_name(const char *name) {
  if (strcmp(name, "UTC") == 0) return true; /* needs no zone files */
  if (!g_ascii_isupper(name[0]) || strchr(name, '.') != NULL) return false;
  const char *folder = g_getenv("TZDIR");
  g_autofree char *path =
      g_build_filename(folder != NULL ? folder : "/usr/share/zoneinfo", name, NULL);
  return g_file_test(path, G_FILE_TEST_IS_REGULAR);
}

GTimeZone *zone_find(const char *name, struct error *err) {
  if (name == NULL) name = "UTC";
  G_LOCK(loaded);
  if (loaded == NULL) loaded = g_hash_table_new(g_str_hash, g_str_equal);
  GTimeZone *zone = g_hash_table_lookup(loaded, name);
  if (zone == NULL && is_zone_name(name)) {
    zone = g_time_zone_new_identifier(name);
    if (zone != NULL) g_hash_table_insert(loaded, g_strdup(name), zone);
  }
  G_UNLOCK(loaded);

  if (zone == NULL) {
    error_set(err, ERROR_INVALID,
              "unknown time zone \"%s\"; use an IANA name such as \"Europe/Berlin\" or \"UTC\"",
              name);
  }
  return zone;
}

int64_t zone_offset(GTimeZone *zone, int64_t time) {
  return g_time_zone_get_offset(zone, g_time_zone_find_interval(zone, G_TIME_TYPE_UNIVERSAL, time));
}

/* GLib does not tell where an interval ends, so bisect. */
bool zone_changes(GTimeZone *zone, int64_t after, int64_t until, int64_t *change) {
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
