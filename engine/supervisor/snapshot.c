#include "supervisor/snapshot.h"

#include <dirent.h>
#include <errno.h>
#include <sys/stat.h>

struct reading {
  struct snapshot *snapshot;
  struct watch *watch;
  struct error *err;
};

/* This lists the directories above the one being read, since a link may lead back to one. */
struct ancestor {
  const struct stat *directory;
  const struct ancestor *parent;
};

/* A path, and the file that it led to. The device and inode are 0 if it led nowhere. */
struct link_target {
  char *path;
  dev_t device;
  ino_t inode;
};

static struct link_target follow_link(char *path) {
  struct stat file;
  return stat(path, &file) == 0 ? (struct link_target){path, file.st_dev, file.st_ino}
                                : (struct link_target){path};
}

static void add_link_target(struct snapshot *snapshot, const char *path) {
  struct link_target link_target = follow_link(g_strdup(path));
  g_array_append_val(snapshot->link_targets, link_target);
}

static void clear_link_target(void *link_target) {
  g_free(((struct link_target *)link_target)->path);
}

static bool is_ancestor(const struct ancestor *ancestor, const struct stat *directory) {
  for (; ancestor != NULL; ancestor = ancestor->parent) {
    if (ancestor->directory->st_dev == directory->st_dev &&
        ancestor->directory->st_ino == directory->st_ino) {
      return true;
    }
  }
  return false;
}

static bool is_script(const char *name) {
  return g_str_has_suffix(name, SCRIPT_ENDING) && !g_str_has_suffix(name, "_spec" SCRIPT_ENDING);
}

static bool watch_path(const struct reading *reading, const char *path) {
  return reading->watch == NULL || watch_add(reading->watch, path, reading->err);
}

/* Judges errno after a failed call. A file that vanishes while it is read was deleted. Any other
 * failure is an error, or a reload would succeed without those scripts. */
static bool is_gone(const struct reading *reading, const char *path) {
  return errno == ENOENT || errno == ENOTDIR || errno == ELOOP ||
         error_set(reading->err, ERROR_INVALID, "cannot read %s: %s", path, g_strerror(errno));
}

static bool read_script(const struct reading *reading, const char *path) {
  if (g_file_test(path, G_FILE_TEST_IS_SYMLINK) && !watch_path(reading, path)) return false;
  char *text;
  gsize size;
  g_autoptr(GError) failure = NULL;
  if (!g_file_get_contents(path, &text, &size, &failure)) {
    return failure->code == G_FILE_ERROR_NOENT ||
           error_set(reading->err, ERROR_INVALID, "%s", failure->message);
  }
  const char *below = path + strlen(reading->snapshot->dir);
  g_hash_table_insert(reading->snapshot->files, g_strdup(below + strspn(below, "/")),
                      g_bytes_new_take(text, size));
  return true;
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static bool read_path(const struct reading *reading, const char *path,
                      const struct ancestor *parent) {
  struct stat file;
  if (stat(path, &file) != 0) return is_gone(reading, path);
  if (S_ISREG(file.st_mode)) return !is_script(path) || read_script(reading, path);
  if (!S_ISDIR(file.st_mode) || is_ancestor(parent, &file)) return true;

  DIR *directory = opendir(path);
  if (directory == NULL) return is_gone(reading, path);
  bool ok = watch_path(reading, path);
  struct ancestor self = {&file, parent};
  while (ok) {
    errno = 0;
    const struct dirent *entry = readdir(directory);
    if (entry == NULL) {
      ok = errno == 0 || is_gone(reading, path);
      break;
    }
    if (entry->d_name[0] == '.' || (entry->d_type == DT_REG && !is_script(entry->d_name))) continue;
    g_autofree char *child = g_build_filename(path, entry->d_name, NULL);
    if (g_file_test(child, G_FILE_TEST_IS_SYMLINK)) add_link_target(reading->snapshot, child);
    ok = read_path(reading, child, &self);
  }
  closedir(directory);
  return ok;
}

static bool find_dir(struct snapshot *snapshot, const char *dir, struct error *err) {
  add_link_target(snapshot, dir);
  snapshot->dir = realpath(dir, NULL);
  return (snapshot->dir != NULL && g_file_test(snapshot->dir, G_FILE_TEST_IS_DIR)) ||
         error_set(
             err, ERROR_MISSING,
             "there is no jobs directory at %s; name it with -d, or make one with `luajobs init`",
             dir);
}

struct snapshot *snapshot_take(const char *dir, struct watch *watch, struct error *err) {
  struct snapshot *snapshot = g_rc_box_new(struct snapshot);
  snapshot->files =
      g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)g_bytes_unref);
  snapshot->link_targets = g_array_new(false, false, sizeof(struct link_target));
  g_array_set_clear_func(snapshot->link_targets, clear_link_target);
  if (find_dir(snapshot, dir, err) &&
      read_path(&(struct reading){snapshot, watch, err}, snapshot->dir, NULL)) {
    return snapshot;
  }
  snapshot_unref(snapshot);
  return NULL;
}

struct snapshot *snapshot_ref(struct snapshot *snapshot) {
  return g_rc_box_acquire(snapshot);
}

static void clear(void *pointer) {
  struct snapshot *snapshot = pointer;
  g_array_unref(snapshot->link_targets);
  g_hash_table_unref(snapshot->files);
  free(snapshot->dir);
}

void snapshot_unref(struct snapshot *snapshot) {
  if (snapshot != NULL) g_rc_box_release_full(snapshot, clear);
}

/* A link that leads nowhere may be halfway through being replaced. */
bool snapshot_has_moved(const struct snapshot *snapshot) {
  for (guint i = 0; i < snapshot->link_targets->len; i++) {
    const struct link_target *then = &g_array_index(snapshot->link_targets, struct link_target, i);
    struct link_target now = follow_link(then->path);
    if (now.inode != 0 && (now.inode != then->inode || now.device != then->device)) return true;
  }
  return false;
}

static gboolean differs(void *path, void *text, void *others) {
  GBytes *other = g_hash_table_lookup(others, path);
  return other == NULL || !g_bytes_equal(text, other);
}

bool snapshot_equal(const struct snapshot *a, const struct snapshot *b) {
  if (a == NULL || b == NULL) return a == b;
  return strcmp(a->dir, b->dir) == 0 &&
         g_hash_table_size(a->files) == g_hash_table_size(b->files) &&
         g_hash_table_find(a->files, differs, b->files) == NULL;
}
