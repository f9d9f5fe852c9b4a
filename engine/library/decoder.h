/* decoder.h: reads a text file as chunks of valid UTF-8, whatever its encoding. */
#pragma once

#include <stdint.h>

#include "base/bytes.h"
#include "base/error.h"

/* One chunk is decoded from at most this many bytes of the file. */
enum { DECODER_CHUNK_BYTES = 256 * 1024 };

struct decoder;

/* The text holds no zero byte and is followed by one. It is empty at the end of the file. */
struct decoder_chunk {
  struct bytes text;
  int64_t offset; /* This is where the chunk starts in the file. */
  bool is_last;
};

/* The path is one that input_open takes. The encoding is a name that iconv knows, or NULL for
 * UTF-8. */
struct decoder *decoder_open(const char *path, const char *encoding, struct error *err);
void decoder_close(struct decoder *decoder);

/* Reads the next chunk, which lasts until the next read. Bytes that are not text in the encoding
 * fail with ERROR_INVALID, but only after all the text before them has been returned. */
bool decoder_read(struct decoder *decoder, struct decoder_chunk *chunk, struct error *err);
/* Goes to the offset of a chunk that was read earlier. */
bool decoder_seek(struct decoder *decoder, int64_t offset, struct error *err);
