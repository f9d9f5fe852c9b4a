/* file_guard.c: keeps a store's three files (the database, its WAL and the WAL's index, STORE-shm)
 * safe from what else happens to them while they are open.
 *
 * SQLite uses POSIX locks, and a process loses all of those on a file when it closes any descriptor
 * of that file. A job that merely read the store would let the next command take itself for the
 * last user, and delete the WAL. Open file description (OFD) locks exclude other programs in the
 * same way, but stay with their own descriptor. So:
 *
 * - All locks on the index become OFD locks. SQLite has one descriptor of an index in each process,
 *   so they mean the same as before.
 * - The database has a descriptor for each connection, and SQLite may lock through one and unlock
 *   through another, so those locks cannot be replaced. In WAL mode the only one that matters is
 *   the shared lock that says "in use", and the guard holds an OFD copy of that.
 *
 * If the WAL or the index is deleted, SQLite gives the next process a new one, and the two
 * processes overwrite each other's commits. So each process locks one more byte of the database,
 * whose offset is derived from the inodes of its WAL and index. A process that finds any other such
 * byte locked refuses to start, and one whose files have lost their names refuses to write. */
#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <sys/stat.h>

#include "store/sqlite/sqlite.h"

/* These offsets are part of SQLite's file format. */
#define INDEX_FIRST_LOCK 120
#define INDEX_LAST_LOCK 128
#define SHARED_LOCK_START 0x40000002
#define SHARED_LOCK_SIZE 510

/* The bytes that stand for a pair of inodes start here, and there are as many again. */
#define FIRST_INODES_BYTE ((off64_t)1 << 48)

const char *const sqlite_file_endings[SQLITE_FILES] = {"", "-wal", "-shm"};

/* SQLite passes its system calls no context, and has no call that gives a file's descriptor. This
 * is not _Thread_local, since that crashes LeakSanitizer when the engine is a loaded module. */
static GPrivate last_descriptor;

/* Every fcntl of SQLite's in this process comes here, also those for a host program's databases. */
static int fcntl_for_sqlite(int fd, int command, ...) {
  va_list arguments;
  va_start(arguments, command);
  void *argument = va_arg(arguments, void *);
  va_end(arguments);
  g_private_set(&last_descriptor, GINT_TO_POINTER(fd));
  struct flock64 *lock = argument;
  bool is_lock = command == F_GETLK64 || command == F_SETLK64 || command == F_SETLKW64;
  if (!is_lock || lock->l_start < INDEX_FIRST_LOCK || lock->l_start > INDEX_LAST_LOCK) {
    return fcntl64(fd, command, argument);
  }
  lock->l_pid = 0;
  if (command == F_GETLK64) return fcntl64(fd, F_OFD_GETLK, lock);
  /* A host program may have taken the lock before the first store was opened. */
  if (lock->l_type == F_UNLCK) fcntl64(fd, command, lock);
  return fcntl64(fd, command == F_SETLK64 ? F_OFD_SETLK : F_OFD_SETLKW, lock);
}

void file_guard_install(void) {
  sqlite3_vfs *vfs = sqlite3_vfs_find("unix");
  vfs->xSetSystemCall(vfs, "fcntl", (sqlite3_syscall_ptr)fcntl_for_sqlite);
}

/* Gives 0 if there is no such file. Asking for its times too would make the next write record new
 * ones, on a kernel with fine-grained timestamps. */
static uint64_t inode_of(const char *path) {
  struct statx file;
  return statx(AT_FDCWD, path, 0, STATX_INO, &file) == 0 ? file.stx_ino : 0;
}

/* A size of 0 reaches to the last byte. */
static bool set_lock(int fd, short type, off64_t start, off64_t size) {
  struct flock64 lock = {.l_type = type, .l_whence = SEEK_SET, .l_start = start, .l_len = size};
  return fcntl64(fd, F_OFD_SETLK, &lock) == 0;
}

static bool is_locked(int fd, off64_t start, off64_t size) {
  struct flock64 lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = start, .l_len = size};
  return fcntl64(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

bool file_guard_start(struct sqlite *sqlite, struct error *err) {
  struct file_guard *guard = &sqlite->guard;
  assert(!guard->is_started);
  /* The locks go on SQLite's own descriptor, since closing one of ours would drop the locks of a
   * host program's connection to the store. This question makes SQLite call fcntl on it. */
  sqlite3_file *file = db_file(&sqlite->main, SQLITE_FCNTL_FILE_POINTER);
  int unused;
  g_private_set(&last_descriptor, GINT_TO_POINTER(-1));
  file->pMethods->xCheckReservedLock(file, &unused);
  guard->fd = GPOINTER_TO_INT(g_private_get(&last_descriptor));
  guard->is_started = true;

  uint64_t hash = 0;
  for (int i = 0; i < SQLITE_FILES; i++) {
    guard->paths[i] = g_strconcat(sqlite->path, sqlite_file_endings[i], NULL);
    guard->inodes[i] = inode_of(guard->paths[i]);
    hash = hash * 1000000007 + guard->inodes[i];
  }
  off64_t byte = FIRST_INODES_BYTE + 1 + (off64_t)(hash % FIRST_INODES_BYTE);
  if (!set_lock(guard->fd, F_RDLCK, SHARED_LOCK_START, SHARED_LOCK_SIZE) ||
      !set_lock(guard->fd, F_RDLCK, byte, 1)) {
    return error_set(err, ERROR_STORE, "cannot lock %s: %s", sqlite->path, g_strerror(errno));
  }
  if (is_locked(guard->fd, FIRST_INODES_BYTE, byte - FIRST_INODES_BYTE) ||
      is_locked(guard->fd, byte + 1, 0)) {
    return error_set(err, ERROR_STORE,
                     "the -wal or -shm file of the store %s was deleted or replaced while in use; "
                     "stop every program that has the store open, then start them again",
                     sqlite->path);
  }
  return true;
}

bool file_guard_check(const struct sqlite *sqlite, struct error *err) {
  const struct file_guard *guard = &sqlite->guard;
  assert(guard->is_started);
  for (int i = 0; i < SQLITE_FILES; i++) {
    if (inode_of(guard->paths[i]) == guard->inodes[i]) continue;
    return error_set(err, ERROR_STORE,
                     "the store's file %s was deleted or replaced while in use; restart to use "
                     "what is there now",
                     guard->paths[i]);
  }
  return true;
}

/* The shared lock must go, or SQLite could never be the last user and remove the WAL. If a file has
 * lost its name, the other byte keeps new processes out until SQLite has closed the descriptor. */
void file_guard_stop(struct sqlite *sqlite) {
  struct file_guard *guard = &sqlite->guard;
  if (!guard->is_started) return;
  struct error ignored;
  set_lock(guard->fd, F_UNLCK, SHARED_LOCK_START,
           file_guard_check(sqlite, &ignored) ? 0 : SHARED_LOCK_SIZE);
  for (int i = 0; i < SQLITE_FILES; i++) g_free(guard->paths[i]);
  guard->is_started = false;
}
