/* wal_buffer.c: gathers a commit's writes to the WAL into a few large ones.
 *
 * SQLite writes each frame with two system calls, one for its header and one for its page, and
 * those calls are much of what a commit costs. A frame means nothing to any reader, or to recovery,
 * until the header of a commit's last frame follows it. So the frames before that header can wait
 * in memory, and all of them are written by the time that SQLite's write of it returns.
 *
 * "WAL File Format" in SQLite's documentation of its file format describes the frames. */
#include <string.h>

#include "store/sqlite/sqlite.h"

#define FRAME_HEADER_SIZE 24
/* SQLite's Unix layer cannot write 128 KiB or more in one call. */
#define CAPACITY (124 << 10)

struct wal_buffer {
  sqlite3_io_methods methods; /* The file points to these meanwhile, and so to the buffer. */
  const sqlite3_io_methods *own_methods;
  sqlite3_int64 offset;
  int size;
  char bytes[CAPACITY];
};

static int flush(struct wal_buffer *buffer, sqlite3_file *wal) {
  int size = buffer->size;
  buffer->size = 0;
  if (size == 0) return SQLITE_OK;
  return buffer->own_methods->xWrite(wal, buffer->bytes, size, buffer->offset);
}

static int write_buffered(sqlite3_file *wal, const void *data, int size, sqlite3_int64 offset) {
  struct wal_buffer *buffer = (struct wal_buffer *)wal->pMethods;
  bool fits = offset == buffer->offset + buffer->size && size <= CAPACITY - buffer->size;
  int code = fits ? SQLITE_OK : flush(buffer, wal);
  if (code != SQLITE_OK) return code;
  bool is_header = size == FRAME_HEADER_SIZE;
  /* Only a header starts a run, so the page after the last header is written at once. */
  if (buffer->size == 0 && !is_header) return buffer->own_methods->xWrite(wal, data, size, offset);

  if (buffer->size == 0) buffer->offset = offset;
  memcpy(buffer->bytes + buffer->size, data, (size_t)size);
  buffer->size += size;
  /* A header's second number is the database's size if the frame ends a commit, and otherwise 0. */
  bool ends_commit = is_header && memcmp((const char *)data + 4, "\0\0\0\0", 4) != 0;
  return ends_commit ? flush(buffer, wal) : SQLITE_OK;
}

static int read_flushed(sqlite3_file *wal, void *data, int size, sqlite3_int64 offset) {
  struct wal_buffer *buffer = (struct wal_buffer *)wal->pMethods;
  int code = flush(buffer, wal);
  return code != SQLITE_OK ? code : buffer->own_methods->xRead(wal, data, size, offset);
}

bool wal_buffer_commit(struct sqlite *sqlite, struct error *err) {
  sqlite3_file *wal = db_file(&sqlite->main, SQLITE_FCNTL_JOURNAL_POINTER);
  if (sqlite->wal_buffer == NULL) sqlite->wal_buffer = g_new(struct wal_buffer, 1);
  struct wal_buffer *buffer = sqlite->wal_buffer;
  buffer->own_methods = wal->pMethods;
  buffer->methods = *wal->pMethods;
  buffer->methods.xWrite = write_buffered;
  buffer->methods.xRead = read_flushed;
  buffer->offset = buffer->size = 0; /* This drops what a commit that failed has left. */
  wal->pMethods = &buffer->methods;
  bool committed = sqlite_run(sqlite, "COMMIT", err);
  wal->pMethods = buffer->own_methods;
  return committed;
}
