/* This calls inflate and not gzread, which takes an empty file for a whole one and silently ignores
 * whatever follows the compressed data. */
#include "library/input.h"

#include <assert.h>
#include <errno.h>
#include <glib.h>
#include <limits.h>
#include <stdio.h>
#include <zlib.h>

enum { BLOCK_BYTES = 32 * 1024, GZIP_WINDOW_BITS = 16 + MAX_WBITS };

struct input {
  FILE *file;
  bool is_compressed;
  bool has_begun;
  /* A gzip file is one or more members, and may end only where a member does. */
  bool is_after_member;
  z_stream stream;
  unsigned char block[BLOCK_BYTES];
};

bool input_is_compressed(const char *path) {
  const char *extension = strrchr(path, '.');
  return extension != NULL && g_ascii_strcasecmp(extension, ".gz") == 0;
}

struct input *input_open(const char *path, struct error *err) {
  FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "re");
  if (file == NULL) {
    error_set(err, ERROR_OUTSIDE, "%s", g_strerror(errno));
    return NULL;
  }
  struct input *input = g_new0(struct input, 1);
  input->file = file;
  input->is_compressed = input_is_compressed(path);
  if (input->is_compressed && inflateInit2(&input->stream, GZIP_WINDOW_BITS) != Z_OK) {
    error_set(err, ERROR_OUTSIDE, "%s", g_strerror(ENOMEM));
    input_close(input);
    return NULL;
  }
  return input;
}

void input_close(struct input *input) {
  if (input == NULL) return;
  if (input->is_compressed) inflateEnd(&input->stream);
  if (input->file != stdin) (void)fclose(input->file);
  g_free(input);
}

static bool read_file(FILE *file, void *buffer, size_t size, size_t *count, struct error *err) {
  *count = fread(buffer, 1, size, file);
  return !ferror(file) || error_set(err, ERROR_OUTSIDE, "%s", g_strerror(errno));
}

/* The readers would take these for text in another encoding, and advise accordingly. */
static bool check_not_archive(const char *start, size_t size, struct error *err) {
  if (size >= 4 && memcmp(start, "PK\3\4", 4) == 0) {
    return error_set(err, ERROR_INVALID,
                     "this is a ZIP archive or a workbook; unpack it, or save it as CSV");
  }
  if (size >= 3 && memcmp(start, "\x1f\x8b\x08", 3) == 0) {
    return error_set(err, ERROR_INVALID, "this is gzip data; unpack it, or end its name in .gz");
  }
  return true;
}

bool input_read(struct input *input, char *buffer, size_t size, size_t *count, struct error *err) {
  if (!input->is_compressed) {
    bool is_start = !input->has_begun;
    input->has_begun = true;
    return read_file(input->file, buffer, size, count, err) &&
           (!is_start || check_not_archive(buffer, *count, err));
  }

  assert(size <= UINT_MAX);
  z_stream *stream = &input->stream;
  stream->next_out = (Bytef *)buffer;
  stream->avail_out = (uInt)size;
  while (stream->avail_out > 0) {
    if (stream->avail_in == 0) {
      size_t filled;
      if (!read_file(input->file, input->block, sizeof input->block, &filled, err)) return false;
      if (filled == 0 && input->is_after_member) break;
      if (filled == 0) return error_set(err, ERROR_OUTSIDE, "the compressed file breaks off");
      stream->next_in = input->block;
      stream->avail_in = (uInt)filled;
    }
    /* Zeros may fill the file up to the end of a block, and gzip passes over them too. */
    if (input->is_after_member && *stream->next_in == 0) {
      stream->next_in++;
      stream->avail_in--;
      continue;
    }
    int status = inflate(stream, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END) {
      return error_set(err, ERROR_OUTSIDE,
                       "the name ends in .gz, but the file is damaged or is not gzip (%s)",
                       stream->msg != NULL ? stream->msg : zError(status));
    }
    input->is_after_member = status == Z_STREAM_END;
    if (input->is_after_member) inflateReset(stream);
  }
  *count = size - stream->avail_out;
  return true;
}

bool input_seek(struct input *input, int64_t offset, struct error *err) {
  if (fseeko(input->file, input->is_compressed ? 0 : offset, SEEK_SET) != 0) {
    return error_set(err, ERROR_OUTSIDE, "cannot resume: %s", g_strerror(errno));
  }
  input->has_begun = offset > 0;
  if (!input->is_compressed) return true;

  inflateReset(&input->stream);
  input->stream.avail_in = 0;
  input->is_after_member = false;
  char skipped[BLOCK_BYTES];
  for (size_t count = 1; offset > 0 && count > 0; offset -= (int64_t)count) {
    if (!input_read(input, skipped, MIN(sizeof skipped, (size_t)offset), &count, err)) return false;
  }
  return true;
}
