#include "library/upload.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

struct piece {
  GBytes *content; /* This is NULL for a file. */
  char *path;
  int fd;
  size_t size;
};

struct upload {
  size_t size;
  size_t current; /* The next read starts in this piece, at `offset`. */
  size_t offset;
  size_t count;
  struct piece pieces[];
};

static bool fail(const struct piece *piece, const char *reason, struct error *err) {
  return error_set(err, ERROR_OUTSIDE, "cannot send %s: %s", piece->path, reason);
}

/* Returns why the file cannot be sent, or NULL. The caller closes the descriptor in either case. */
static const char *open_file(const char *path, int *fd, size_t *size) {
  /* Without O_NONBLOCK, opening a named pipe would wait for its writer. */
  *fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  struct stat status;
  if (*fd < 0 || fstat(*fd, &status) != 0) return g_strerror(errno);
  *size = (size_t)status.st_size;
  if (!S_ISREG(status.st_mode)) return "it is not a regular file";
  /* The files under /proc have content, but report a size of 0. */
  char byte = 0;
  if (*size == 0 && pread(*fd, &byte, 1, 0) > 0) {
    return "its size is not known beforehand; read it and send its content";
  }
  return NULL;
}

const char *upload_check_file(const char *path) {
  int fd = -1;
  size_t size = 0;
  const char *fault = open_file(path, &fd, &size);
  if (fd >= 0) close(fd);
  return fault;
}

struct upload *upload_open(const struct upload_piece *pieces, size_t count, struct error *err) {
  struct upload *upload = g_malloc0(sizeof *upload + count * sizeof(struct piece));
  for (size_t i = 0; i < count; i++) {
    struct piece *piece = &upload->pieces[upload->count++];
    *piece = (struct piece){.path = g_strdup(pieces[i].path), .fd = -1};
    const char *fault = NULL;
    if (piece->path == NULL) {
      piece->size = pieces[i].content.size;
      piece->content = g_bytes_new(pieces[i].content.data, piece->size);
    } else if ((fault = open_file(piece->path, &piece->fd, &piece->size)) != NULL) {
      fail(piece, fault, err);
      upload_close(upload);
      return NULL;
    }
    upload->size += piece->size;
  }
  return upload;
}

size_t upload_size(const struct upload *upload) {
  return upload->size;
}

struct bytes upload_in_memory(const struct upload *upload) {
  return bytes_in(upload->count == 1 ? upload->pieces[0].content : NULL);
}

ssize_t upload_read(struct upload *upload, char *buffer, size_t size, struct error *err) {
  assert(size > 0);
  while (upload->current < upload->count &&
         upload->offset == upload->pieces[upload->current].size) {
    upload->current++;
    upload->offset = 0;
  }
  if (upload->current == upload->count) return 0;

  const struct piece *piece = &upload->pieces[upload->current];
  size = MIN(size, piece->size - upload->offset);
  if (piece->content != NULL) {
    memcpy(buffer, bytes_in(piece->content).data + upload->offset, size);
  } else {
    ssize_t count = TEMP_FAILURE_RETRY(pread(piece->fd, buffer, size, (off_t)upload->offset));
    if (count <= 0) {
      fail(piece, count < 0 ? g_strerror(errno) : "it shrank while it was being sent", err);
      return -1;
    }
    size = (size_t)count;
  }
  upload->offset += size;
  return (ssize_t)size;
}

void upload_rewind(struct upload *upload) {
  upload->current = upload->offset = 0;
}

void upload_close(struct upload *upload) {
  if (upload == NULL) return;
  for (size_t i = 0; i < upload->count; i++) {
    struct piece *piece = &upload->pieces[i];
    if (piece->fd >= 0) close(piece->fd);
    g_free(piece->path);
    g_bytes_unref(piece->content);
  }
  g_free(upload);
}
