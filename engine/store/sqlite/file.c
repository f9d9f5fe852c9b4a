/* file.c: the store as a file: recognising, creating, copying and checking it. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "store/sqlite/sqlite.h"

#define APPLICATION_ID 0x4C4A4F42 /* "LJOB" */
#define HEADER_SIZE 100
#define VERSION_OFFSET 60
#define APPLICATION_OFFSET 68

static bool fail_on(const char *doing, const char *path, struct error *err) {
  return error_set(err, ERROR_STORE, "cannot %s %s: %s", doing, path, g_strerror(errno));
}

static bool sync_path(const char *path, struct error *err) {
  int fd = open(path, O_RDONLY | O_CLOEXEC);
  bool synced = (fd >= 0 && fsync(fd) == 0) || fail_on("sync", path, err);
  if (fd >= 0) close(fd);
  return synced;
}

/* Has `fill` write a temporary file, and renames that to `path` unless the name is taken. So no
 * process ever sees half a store. */
static bool publish(struct sqlite *sqlite, const char *path,
                    bool (*fill)(struct sqlite *, const char *temporary, struct error *),
                    struct error *err) {
  g_autofree char *temporary = g_strconcat(path, "-new-XXXXXX", NULL);
  g_autofree char *folder = g_path_get_dirname(path);
  int fd = g_mkstemp_full(temporary, O_RDWR | O_CLOEXEC, 0600);
  if (fd < 0) return fail_on("create", path, err);
  close(fd);
  bool syncs = !sqlite->options.scratch;
  bool published = fill(sqlite, temporary, err) && (!syncs || sync_path(temporary, err)) &&
                   (renameat2(AT_FDCWD, temporary, AT_FDCWD, path, RENAME_NOREPLACE) == 0 ||
                    link(temporary, path) == 0 || fail_on("create", path, err)) &&
                   (!syncs || sync_path(folder, err));
  unlink(temporary);
  return published;
}

static bool write_schema(struct sqlite *sqlite, const char *temporary, struct error *err) {
  g_autofree char *script = g_strdup_printf(
      "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; "
      "BEGIN;"
      "PRAGMA application_id = %d; PRAGMA user_version = %d; %s COMMIT;"
      "PRAGMA journal_mode = WAL",
      APPLICATION_ID, STORE_FORMAT, store_schema);
  struct db_connection db = {.sqlite = sqlite};
  bool written = sqlite3_open(temporary, &db.handle) == SQLITE_OK ? db_run(&db, script, err)
                                                                  : db_fail(&db, err);
  db_close(&db);
  return written;
}

/* An empty file, as mktemp or touch leave it, does not count, and may be replaced by a store. */
static bool is_taken(const char *path) {
  struct stat file;
  return stat(path, &file) == 0 ? !S_ISREG(file.st_mode) || file.st_size > 0 : errno != ENOENT;
}

/* SQLite would replay the WAL of a store that was deleted into the new one. */
static bool create(struct sqlite *sqlite, const char *path, struct error *err) {
  for (int i = 0; i < SQLITE_FILES; i++) {
    g_autofree char *leftover = g_strconcat(path, sqlite_file_endings[i], NULL);
    if (unlink(leftover) != 0 && errno != ENOENT) return fail_on("create", path, err);
  }
  return publish(sqlite, path, write_schema, err);
}

/* A lock on the folder keeps two processes from creating the store at once. */
static bool find_or_create(struct sqlite *sqlite, struct error *err) {
  const char *path = sqlite->options.location;
  if (is_taken(path)) return true;
  if (!sqlite->options.create) {
    return error_set(err, ERROR_MISSING,
                     "there is no store at %s; `luajobs init` or `luajobs run` creates one", path);
  }
  g_autofree char *real = realpath(path, NULL);
  if (real == NULL && g_file_test(path, G_FILE_TEST_IS_SYMLINK)) {
    return error_set(err, ERROR_INVALID, "the store %s is a symbolic link to nothing", path);
  }
  if (real != NULL) path = real;
  g_autofree char *folder = g_path_get_dirname(path);
  int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (fd < 0) return fail_on("create", path, err);
  bool exists = (flock(fd, LOCK_EX) == 0 || fail_on("lock", folder, err)) &&
                (is_taken(path) || create(sqlite, path, err));
  close(fd);
  return exists;
}

static int64_t header_field(const unsigned char *header, int offset) {
  guint32 field;
  memcpy(&field, header + offset, sizeof field);
  return GUINT32_FROM_BE(field);
}

/* Running any statement could already change another program's file, so the header is read as
 * bytes. That goes through SQLite's own descriptor, since closing another one would drop the locks
 * that this process has on the file. */
static bool check_header(struct sqlite *sqlite, struct error *err) {
  unsigned char header[HEADER_SIZE] = {0};
  if (g_file_test(sqlite->path, G_FILE_TEST_IS_REGULAR)) {
    struct db_connection db = {.sqlite = sqlite};
    bool is_read =
        sqlite3_open_v2(sqlite->path, &db.handle, SQLITE_OPEN_READONLY, NULL) == SQLITE_OK ||
        db_fail(&db, err);
    if (is_read) {
      sqlite3_file *file = db_file(&db, SQLITE_FCNTL_FILE_POINTER);
      int code = file->pMethods->xRead(file, header, HEADER_SIZE, 0);
      is_read = code == SQLITE_OK || code == SQLITE_IOERR_SHORT_READ ||
                fail_on("read the store", sqlite->path, err);
    }
    db_close(&db);
    if (!is_read) return false;
  }
  if (header_field(header, APPLICATION_OFFSET) != APPLICATION_ID) {
    return error_set(err, ERROR_INVALID, "%s is not a luajobs store; it was left as it is",
                     sqlite->path);
  }
  return store_check_format(header_field(header, VERSION_OFFSET), sqlite->path, err);
}

/* Gives the first column of a statement's first row. The caller frees it. */
static char *select_text(struct db_connection *db, const char *sql, struct error *err) {
  sqlite3_stmt *statement = NULL;
  char *answer = NULL;
  if (sqlite3_prepare_v2(db->handle, sql, -1, &statement, NULL) == SQLITE_OK &&
      sqlite3_step(statement) == SQLITE_ROW) {
    answer = g_strdup((const char *)sqlite3_column_text(statement, 0));
  } else {
    db_fail(db, err);
  }
  sqlite3_finalize(statement);
  return answer;
}

/* A newer program's upgrade may be in the WAL only, where the header does not show it. */
static bool check_version(struct sqlite *sqlite, struct error *err) {
  g_autofree char *version = select_text(&sqlite->main, "PRAGMA user_version", err);
  if (version != NULL) {
    sqlite->connection.format = g_ascii_strtoll(version, NULL, 10);
    if (store_check_format(sqlite->connection.format, sqlite->path, err)) return true;
  }
  sqlite3_db_config(sqlite->main.handle, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
  return false;
}

bool sqlite_open_file(struct sqlite *sqlite, struct error *err) {
  if (!find_or_create(sqlite, err)) return false;
  sqlite->path = realpath(sqlite->options.location, NULL);
  if (sqlite->path == NULL) return fail_on("open the store", sqlite->options.location, err);
  sqlite->connection.name = sqlite->path;
  if (!check_header(sqlite, err)) return false;
  if (access(sqlite->path, W_OK) != 0) return fail_on("write to the store", sqlite->path, err);
  sqlite->lock_file = lock_file_open(sqlite->path, &sqlite->options, err);
  if (sqlite->lock_file == NULL) return false;
  /* The read at the end maps the WAL's index, which the checkpoint lock is part of. */
  bool is_read = db_open(&sqlite->main, err) && check_version(sqlite, err) &&
                 db_run(&sqlite->main, "PRAGMA journal_mode = WAL; PRAGMA user_version", err);
  if (!is_read && sqlite3_errcode(sqlite->main.handle) != SQLITE_IOERR_SHORT_READ) return false;
  /* A deleted WAL can make a read come up short, and then the guard has the better message. */
  return file_guard_start(sqlite, err) && is_read;
}

static bool write_copy(struct sqlite *sqlite, const char *temporary, struct error *err) {
  sqlite3 *copy = NULL;
  if (sqlite3_open(temporary, &copy) == SQLITE_OK) {
    sqlite3_exec(copy, "PRAGMA journal_mode = OFF", NULL, NULL, NULL);
    sqlite3_backup *backup = sqlite3_backup_init(copy, "main", sqlite->main.handle, "main");
    if (backup != NULL) sqlite3_backup_step(backup, -1); /* One step copies one snapshot. */
    sqlite3_backup_finish(backup);
  }
  /* A commit in the mode FULL drops all free pages. Unlike VACUUM, it leaves every row alone. */
  if (sqlite3_errcode(copy) == SQLITE_OK) {
    sqlite3_exec(copy,
                 "PRAGMA auto_vacuum = FULL; PRAGMA auto_vacuum = INCREMENTAL;"
                 "PRAGMA wal_checkpoint(TRUNCATE)",
                 NULL, NULL, NULL);
  }
  bool copied = sqlite3_errcode(copy) == SQLITE_OK ||
                error_set(err, ERROR_STORE, "cannot write the backup: %s", sqlite3_errmsg(copy));
  sqlite3_close(copy);
  return copied;
}

bool sqlite_backup(struct connection *connection, const char *path, struct error *err) {
  if (g_file_test(path, G_FILE_TEST_EXISTS)) {
    return error_set(err, ERROR_INVALID, "%s exists; a backup never overwrites a file", path);
  }
  return publish(sqlite_of(connection), path, write_copy, err);
}

bool sqlite_verify(struct connection *connection, struct error *err) {
  struct sqlite *sqlite = sqlite_of(connection);
  g_autofree char *finding = select_text(&sqlite->main, "PRAGMA integrity_check(1)", err);
  return finding != NULL &&
         (strcmp(finding, "ok") == 0 ||
          error_set(err, ERROR_STORE, "the store %s is damaged: %s", sqlite->path, finding));
}
