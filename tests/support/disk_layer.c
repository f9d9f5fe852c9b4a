/* disk_layer.c: a layer between SQLite and the kernel, loaded with LD_PRELOAD. disk.lua reads what
 * it records.
 *
 * It appends each change to the files in $DISK_FOLDER, and each sync, to $DISK_FOLDER.trace. While
 * a file $DISK_FOLDER.no-read, .no-write or .no-sync exists, those calls fail. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#pragma GCC visibility push(default)

/* Its name in the folder, "." for the folder, or NULL. A power cut makes the other two void. */
static const char *name_of(const char *path) {
  const char *folder = getenv("DISK_FOLDER");
  size_t size = strlen(folder);
  if (strncmp(path, folder, size) != 0 || strstr(path, "-shm") || strstr(path, "-lock"))
    return NULL;
  if (path[size] == '\0') return ".";
  return path[size] == '/' ? path + size + 1 : NULL;
}

static const char *name_of_fd(int fd, char path[PATH_MAX]) {
  char link[32];
  (void)snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
  ssize_t size = readlink(link, path, PATH_MAX - 1);
  path[size > 0 ? size : 0] = '\0';
  return name_of(path);
}

static int open_beside(const char *ending, int flags) {
  char path[PATH_MAX];
  (void)snprintf(path, sizeof path, "%s.%s", getenv("DISK_FOLDER"), ending);
  return open(path, flags | O_CLOEXEC, 0600);
}

static bool fails(const char *switch_name) {
  int fd = open_beside(switch_name, O_RDONLY);
  if (fd < 0) return false;
  close(fd);
  errno = EIO;
  return true;
}

/* One append, so the records of all processes stay whole and in order. */
static void record(const char *action, const char *name, long offset, const void *data,
                   size_t size) {
  char line[PATH_MAX];
  int length = snprintf(line, sizeof line, "%s %s %ld %zu\n", action, name, offset, size);
  int fd = open_beside("trace", O_WRONLY | O_APPEND | O_CREAT);
  if (writev(fd, (struct iovec[]){{line, (size_t)length}, {(void *)data, size}}, 2) < 0) abort();
  close(fd);
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's are reserved */

ssize_t pread64(int fd, void *data, size_t size, off64_t offset) {
  char path[PATH_MAX];
  if (name_of_fd(fd, path) != NULL && fails("no-read")) return -1;
  return syscall(SYS_pread64, fd, data, size, offset);
}

ssize_t pwrite64(int fd, const void *data, size_t size, off64_t offset) {
  char path[PATH_MAX];
  const char *name = name_of_fd(fd, path);
  if (name != NULL && fails("no-write")) return -1;
  ssize_t written = syscall(SYS_pwrite64, fd, data, size, offset);
  if (name != NULL && written > 0) record("write", name, offset, data, (size_t)written);
  return written;
}

int ftruncate64(int fd, off64_t size) {
  char path[PATH_MAX];
  const char *name = name_of_fd(fd, path);
  if (name != NULL) record("truncate", name, size, NULL, 0);
  return (int)syscall(SYS_ftruncate, fd, size);
}

/* Only the record counts, so the real disk is spared. */
int fsync(int fd) {
  char path[PATH_MAX];
  const char *name = name_of_fd(fd, path);
  if (name == NULL) return 0;
  bool has_failed = fails("no-sync");
  record(has_failed ? "fail" : "sync", name, 0, NULL, 0);
  errno = EIO;
  return has_failed ? -1 : 0;
}

int fdatasync(int fd) {
  return fsync(fd);
}

int unlink(const char *path) {
  if (name_of(path) != NULL) record("unlink", name_of(path), 0, NULL, 0);
  return unlinkat(AT_FDCWD, path, 0);
}

int renameat2(int from_fd, const char *from, int to_fd, const char *to, unsigned flags) {
  int result = (int)syscall(SYS_renameat2, from_fd, from, to_fd, to, flags);
  if (result == 0 && name_of(from) != NULL) {
    record("rename", name_of(from), 0, name_of(to), strlen(name_of(to)));
  }
  return result;
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
#pragma GCC visibility pop
