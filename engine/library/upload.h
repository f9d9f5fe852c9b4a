/* upload.h: the body of a request, as a series of pieces that are each bytes or a file. Files are
 * read while the body is sent, so their size costs no memory. */
#pragma once

#include <sys/types.h>

#include "base/bytes.h"
#include "base/error.h"

struct upload;

struct upload_piece {
  const char *path; /* If this is NULL, the piece is `content`. */
  struct bytes content;
};

/* Returns why the file cannot be sent, or NULL if it can. */
const char *upload_check_file(const char *path);
/* Copies the bytes and opens the files. Each file is sent up to the size that it has now, even if
 * it is renamed or removed meanwhile. On failure, returns NULL and fills err. */
struct upload *upload_open(const struct upload_piece *pieces, size_t count, struct error *err);
size_t upload_size(const struct upload *upload);
/* Returns the whole body if it is one piece in memory, and otherwise no bytes. */
struct bytes upload_in_memory(const struct upload *upload);
/* Reads the next bytes, and returns their count: 0 at the end, and -1 on failure. */
ssize_t upload_read(struct upload *upload, char *buffer, size_t size, struct error *err);
void upload_rewind(struct upload *upload);
void upload_close(struct upload *upload);
