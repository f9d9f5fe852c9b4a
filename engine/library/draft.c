#include "library/draft.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "library/input.h"

/* Writing back as the file grows keeps the last sync, which holds up the loop, short. */
enum { WRITE_BACK_SIZE = 4 << 20 };

struct draft {
  char *path;
  char *name;      /* This is the finished file's name in `directory`. */
  char *temporary; /* This is its name just before it is published. */
  bool named;      /* This says whether the temporary name exists. */
  int directory;
  int fd;
  size_t unsynced;
  gzFile gzip; /* In a compressed draft, writes go through this until it is finished. */
};

static bool fail(const struct draft *draft, struct error *err) {
  return error_set(err, ERROR_OUTSIDE, "cannot write %s: %s", draft->path, g_strerror(errno));
}

/* A file without a name leaves nothing behind even when the process is killed. Some file systems,
 * such as NFS, have none. */
static bool create(struct draft *draft) {
  draft->fd = openat(draft->directory, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0666);
  if (draft->fd >= 0 || errno != EOPNOTSUPP) return draft->fd >= 0;
  draft->fd =
      openat(draft->directory, draft->temporary, O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, 0666);
  draft->named = draft->fd >= 0;
  return draft->named;
}

struct draft *draft_open(const char *path, struct error *err) {
  struct stat old;
  bool replaces = stat(path, &old) == 0;
  if ((replaces && !S_ISREG(old.st_mode)) || g_str_has_suffix(path, "/")) {
    error_set(err, ERROR_OUTSIDE, "cannot write %s: it is not a regular file", path);
    return NULL;
  }

  /* A symbolic link stays, and the file that it leads to is replaced. */
  g_autofree char *real = realpath(path, NULL);
  const char *target = real != NULL ? real : path;
  g_autofree char *directory = g_path_get_dirname(target);
  g_autofree char *unique = g_uuid_string_random();
  struct draft *draft = g_new(struct draft, 1);
  *draft = (struct draft){.path = g_strdup(path),
                          .name = g_path_get_basename(target),
                          .temporary = g_strconcat(".", unique, ".part", NULL),
                          .fd = -1};
  draft->directory = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (draft->directory < 0 || !create(draft) ||
      (replaces && fchmod(draft->fd, old.st_mode & ACCESSPERMS) != 0)) {
    fail(draft, err);
    draft_close(draft);
    return NULL;
  }
  return draft;
}

static bool write_all(int fd, struct bytes bytes) {
  for (size_t done = 0; done < bytes.size;) {
    ssize_t count = TEMP_FAILURE_RETRY(write(fd, bytes.data + done, bytes.size - done));
    if (count < 0) return false;
    done += (size_t)count;
  }
  return true;
}

/* zlib closes the descriptor that it is given, so it gets a copy. */
static gzFile open_gzip(int fd) {
  int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
  gzFile gzip = gzdopen(copy, "w");
  if (gzip == NULL && copy >= 0) close(copy);
  return gzip;
}

static bool write_gzip(gzFile gzip, struct bytes bytes) {
  return gzfwrite(bytes.data, 1, bytes.size, gzip) == bytes.size;
}

static bool finish_gzip(struct draft *draft) {
  return draft->gzip == NULL || gzclose(g_steal_pointer(&draft->gzip)) == Z_OK;
}

bool draft_compress(struct draft *draft, struct error *err) {
  assert(draft->gzip == NULL);
  draft->gzip = open_gzip(draft->fd);
  return draft->gzip != NULL || fail(draft, err);
}

bool draft_write(struct draft *draft, struct bytes bytes, struct error *err) {
  bool written = draft->gzip != NULL ? write_gzip(draft->gzip, bytes) : write_all(draft->fd, bytes);
  if (!written) return fail(draft, err);
  draft->unsynced += bytes.size;
  if (draft->unsynced < WRITE_BACK_SIZE) return true;
  draft->unsynced = 0;
  unsigned flags = SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE;
  return sync_file_range(draft->fd, 0, 0, flags) == 0 || fail(draft, err);
}

bool draft_publish(struct draft *draft, struct error *err) {
  if (!finish_gzip(draft) || fsync(draft->fd) != 0) return fail(draft, err);
  /* A link cannot replace a file, so the draft first gets its temporary name and is then renamed.
   */
  if (!draft->named) {
    g_autofree char *source = g_strdup_printf("/proc/self/fd/%d", draft->fd);
    if (linkat(AT_FDCWD, source, draft->directory, draft->temporary, AT_SYMLINK_FOLLOW) != 0) {
      return fail(draft, err);
    }
    draft->named = true;
  }
  if (renameat(draft->directory, draft->temporary, draft->directory, draft->name) != 0) {
    return fail(draft, err);
  }
  draft->named = false;
  return fsync(draft->directory) == 0 || fail(draft, err);
}

static bool copy_to(const struct draft *draft, int fd) {
  char block[64 << 10];
  ssize_t count = 0;
  for (off_t at = 0; (count = pread(draft->fd, block, sizeof block, at)) > 0; at += count) {
    if (!write_all(fd, (struct bytes){block, (size_t)count})) return false;
  }
  return count == 0;
}

/* Finds the last byte of what the compressed file holds, and leaves `last` alone if it has none. */
static bool find_last_compressed(const struct draft *draft, int *last, struct error *err) {
  struct input *input = input_open(draft->path, err);
  char block[64 << 10];
  bool ok = input != NULL;
  for (size_t count = sizeof block; ok && count == sizeof block;) {
    ok = input_read(input, block, sizeof block, &count, err);
    if (ok && count > 0) *last = (unsigned char)block[count - 1];
  }
  input_close(input);
  return ok || error_prefix(err, "cannot append to %s", draft->path);
}

/* Writes what must come before the draft: the heading in an empty file, or a missing line break.
 * A gzip file may consist of several members, so this and the draft are each added as one. */
static bool begin_append(const struct draft *draft, int fd, off_t size, struct bytes heading,
                         struct error *err) {
  int last = EOF;
  if (size > 0 && draft->gzip != NULL) {
    if (!find_last_compressed(draft, &last, err)) return false;
  } else if (size > 0) {
    unsigned char byte;
    if (pread(fd, &byte, 1, size - 1) != 1) return fail(draft, err);
    last = byte;
  }
  if (last == '\n') return true;
  struct bytes start = last == EOF ? heading : bytes_of("\r\n");
  if (draft->gzip == NULL) return write_all(fd, start) || fail(draft, err);
  gzFile gzip = open_gzip(fd);
  bool written = gzip != NULL && write_gzip(gzip, start);
  return (gzclose(gzip) == Z_OK && written) || fail(draft, err);
}

bool draft_append(struct draft *draft, struct bytes heading, struct error *err) {
  int fd = openat(draft->directory, draft->name, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  if (fd < 0) return fail(draft, err);
  off_t size = TEMP_FAILURE_RETRY(flock(fd, LOCK_EX)) == 0 ? lseek(fd, 0, SEEK_END) : -1;
  bool added = size >= 0 ? begin_append(draft, fd, size, heading, err) : fail(draft, err);
  if (added && !(finish_gzip(draft) && copy_to(draft, fd) && fsync(fd) == 0 &&
                 (size > 0 || fsync(draft->directory) == 0))) {
    added = fail(draft, err);
  }
  if (!added && size >= 0 && ftruncate(fd, size) != 0) error_prefix(err, "a part of it was added");
  close(fd);
  return added;
}

void draft_close(struct draft *draft) {
  if (draft == NULL) return;
  finish_gzip(draft);
  if (draft->named) unlinkat(draft->directory, draft->temporary, 0);
  if (draft->fd >= 0) close(draft->fd);
  if (draft->directory >= 0) close(draft->directory);
  g_free(draft->temporary);
  g_free(draft->name);
  g_free(draft->path);
  g_free(draft);
}
