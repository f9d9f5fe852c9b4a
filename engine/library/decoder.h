/* decoder.h: reads a text file as chunks of valid UTF-8, whatever its encoding. */
#pragma once

#include <stdint.h>

#include "base/bytes.h"
#include "base/error.h"

enum { DECODER_CHUNK = 256 * 1024 }; /* bytes of the file */

struct decoder;

/* "-" is standard input. The encoding is a name that iconv knows, or NULL for UTF-8. */
struct decoder *decoder_open(const char *path, const char *encoding, struct error *err);
void decoder_close(struct decoder *decoder);

/* The next chunk, empty at the end, and where in the file it starts. It holds no zero byte, is
 * followed by one, and lasts until the next read. Bytes that are not text in the encoding fail
 * with ERROR_INVALID, once all that comes before them has been read. */
bool decoder_read(struct decoder *decoder, struct bytes *text, int64_t *offset, struct error *err);
/* Goes to where a chunk started. */
bool decoder_seek(struct decoder *decoder, int64_t offset, struct error *err);
