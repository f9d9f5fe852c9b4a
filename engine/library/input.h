/* input.h: reads the bytes of a user's file in flat memory, and decompresses it if its name says
 * that it is compressed. Messages leave it to the caller to name the file. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

struct input;

/* Whether the name ends in ".gz", in either case, which stands for gzip. */
bool input_is_compressed(const char *path);

/* The path "-" is standard input. */
struct input *input_open(const char *path, struct error *err);
void input_close(struct input *input);

/* Fills the buffer, so `count` is less than `size` only at the end of the file. Compressed data
 * that is damaged or that breaks off is an error. */
bool input_read(struct input *input, char *buffer, size_t size, size_t *count, struct error *err);
/* Goes to an offset in the bytes that input_read gives. In a compressed file, that takes as long as
 * reading up to there. */
bool input_seek(struct input *input, int64_t offset, struct error *err);
