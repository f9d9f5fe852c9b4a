/* This is inotify itself and not libuv's watcher, which cannot tell that a file has been closed,
 * and whose loop would not survive the supervisor's forks. */
#include "io/watch.h"

#include <errno.h>
#include <glib.h>
#include <stdalign.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "base/clock.h"

/* A save is often several steps: rename, create, write, close, delete the backup. */
#define AFTER_SAVE_US (10 * MILLISECOND)
/* A file that is missing or still open may be halfway through one. */
#define AFTER_REMOVAL_US (100 * MILLISECOND)
#define WHILE_OPEN_US (500 * MILLISECOND)

struct watch {
  int fd;
  GHashTable *paths;      /* It gives the path of each inotify watch descriptor. */
  GHashTable *links;      /* It holds those of the added paths that are symbolic links. */
  GHashTable *open_files; /* Its keys are a watch descriptor and a name. */
  int64_t written_us;     /* When one of the open files was last written. */
};

static bool fail(const char *what, struct error *err) {
  bool is_limit = errno == ENOSPC || errno == EMFILE;
  return error_set(err, ERROR_OUTSIDE, "cannot watch %s: %s; run with --no-watch to do without",
                   what, is_limit ? "a limit in fs.inotify has been reached" : g_strerror(errno));
}

struct watch *watch_new(struct error *err) {
  int fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
  if (fd < 0) {
    fail("the scripts", err);
    return NULL;
  }
  struct watch *watch = g_new(struct watch, 1);
  *watch =
      (struct watch){.fd = fd,
                     .paths = g_hash_table_new_full(NULL, NULL, NULL, g_free),
                     .links = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
                     .open_files = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL)};
  return watch;
}

void watch_free(struct watch *watch) {
  if (watch == NULL) return;
  g_hash_table_unref(watch->open_files);
  g_hash_table_unref(watch->links);
  g_hash_table_unref(watch->paths);
  close(watch->fd);
  g_free(watch);
}

bool watch_add(struct watch *watch, const char *path, struct error *err) {
  uint32_t events = IN_CREATE | IN_MODIFY | IN_CLOSE_WRITE | IN_MOVE | IN_DELETE | IN_ATTRIB |
                    IN_DELETE_SELF | IN_MOVE_SELF;
  int descriptor = inotify_add_watch(watch->fd, path, events);
  if (descriptor < 0) return errno == ENOENT || fail(path, err);
  g_hash_table_insert(watch->paths, GINT_TO_POINTER(descriptor), g_strdup(path));
  if (g_file_test(path, G_FILE_TEST_IS_SYMLINK)) g_hash_table_add(watch->links, g_strdup(path));
  return true;
}

int watch_fd(const struct watch *watch) {
  return watch->fd;
}

/* Names that start with ".." are how Kubernetes swaps a mounted folder. */
static bool matters(struct watch *watch, const struct inotify_event *event, const char *ending) {
  if (event->len == 0 || g_str_has_prefix(event->name, "..")) return true;
  if (event->name[0] == '.') return false;
  if ((event->mask & IN_ISDIR) || g_str_has_suffix(event->name, ending)) return true;

  /* inotify reports a link to a folder as it does any file, whether it comes or goes. */
  const char *folder = g_hash_table_lookup(watch->paths, GINT_TO_POINTER(event->wd));
  if (folder == NULL || !(event->mask & (IN_CREATE | IN_MOVE | IN_DELETE))) return false;
  g_autofree char *path = g_build_filename(folder, event->name, NULL);
  return g_hash_table_remove(watch->links, path) || g_file_test(path, G_FILE_TEST_IS_SYMLINK);
}

/* A link is created without being opened, so a file counts as open only for a while. */
static void note_opening(struct watch *watch, const struct inotify_event *event) {
  int64_t now_us = clock_steady_us();
  if (now_us - watch->written_us > WHILE_OPEN_US) g_hash_table_remove_all(watch->open_files);
  g_autofree char *file = g_strdup_printf("%d/%s", event->wd, event->len > 0 ? event->name : "");
  if (event->mask & (IN_CREATE | IN_MODIFY)) {
    g_hash_table_add(watch->open_files, g_steal_pointer(&file));
    watch->written_us = now_us;
  } else if (!(event->mask & IN_ATTRIB)) {
    g_hash_table_remove(watch->open_files, file);
  }
}

static int64_t quiet_us(struct watch *watch, const struct inotify_event *event) {
  if (!(event->mask & IN_ISDIR)) note_opening(watch, event);
  if (g_hash_table_size(watch->open_files) > 0) return WHILE_OPEN_US;
  return event->mask & (IN_ISDIR | IN_DELETE | IN_MOVED_FROM) ? AFTER_REMOVAL_US : AFTER_SAVE_US;
}

int64_t watch_read(struct watch *watch, const char *ending) {
  alignas(struct inotify_event) char buffer[8192];
  int64_t wait_us = -1;
  for (ssize_t size; (size = read(watch->fd, buffer, sizeof buffer)) > 0;) {
    for (const char *at = buffer; at < buffer + size;) {
      const struct inotify_event *event = (const void *)at;
      if (matters(watch, event, ending)) wait_us = quiet_us(watch, event);
      if (event->mask & IN_IGNORED) g_hash_table_remove(watch->paths, GINT_TO_POINTER(event->wd));
      at += sizeof *event + event->len;
    }
  }
  return wait_us;
}
