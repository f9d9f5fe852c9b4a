#include "library/inflater.h"

#include <assert.h>
#include <stdint.h>
#define ZLIB_CONST
#include <zlib.h>

enum { GZIP_ID1 = 0x1f, GZIP_ID2 = 0x8b };
/* These values of zlib's windowBits choose the format. */
enum { GZIP_OR_ZLIB = MAX_WBITS + 32, RAW_DEFLATE = -MAX_WBITS };

/*  FIRST_HEADER --> MEMBER <--> NEXT_HEADER --> STRAY_BYTES
 *
 * A gzip body is a series of members. The first two bytes tell the format of the first member,
 * and after each member they tell whether another follows. */
enum state { FIRST_HEADER, MEMBER, NEXT_HEADER, STRAY_BYTES };

struct inflater {
  z_stream stream;
  enum state state;
  uint8_t header[2];
  size_t header_size;
  bool may_be_raw;
  inflater_output *output;
  void *context;
};

struct inflater *inflater_new(bool may_be_raw, inflater_output *output, void *context) {
  struct inflater *inflater = g_new(struct inflater, 1);
  *inflater = (struct inflater){.may_be_raw = may_be_raw, .output = output, .context = context};
  if (inflateInit(&inflater->stream) != Z_OK) g_error("cannot set up zlib");
  return inflater;
}

/* Decompresses until the input or the member ends, and leaves in `input` what it did not use. */
static bool read_member(struct inflater *inflater, struct bytes *input, struct error *err) {
  assert(inflater->state == MEMBER && input->size <= UINT_MAX);
  z_stream *stream = &inflater->stream;
  stream->next_in = (const Bytef *)input->data;
  stream->avail_in = (uInt)input->size;
  int code = Z_OK;
  do {
    char block[16 << 10];
    stream->next_out = (Bytef *)block;
    stream->avail_out = sizeof block;
    code = inflate(stream, Z_NO_FLUSH);
    if (code != Z_OK && code != Z_STREAM_END && code != Z_BUF_ERROR) {
      return error_set(err, ERROR_OUTSIDE, "the compressed body is damaged: %s",
                       stream->msg != NULL ? stream->msg : zError(code));
    }
    struct bytes output = {block, sizeof block - stream->avail_out};
    if (!inflater->output(inflater->context, output, err)) return false;
  } while (code != Z_STREAM_END && stream->avail_out == 0);
  if (code == Z_STREAM_END) inflater->state = NEXT_HEADER;
  *input = (struct bytes){(const char *)stream->next_in, stream->avail_in};
  return true;
}

bool inflater_write(struct inflater *inflater, struct bytes bytes, struct error *err) {
  while (bytes.size > 0 && inflater->state != STRAY_BYTES) {
    if (inflater->state == MEMBER) {
      if (!read_member(inflater, &bytes, err)) return false;
      continue;
    }
    uint8_t *header = inflater->header;
    header[inflater->header_size++] = (uint8_t)*bytes.data++;
    bytes.size--;
    if (inflater->header_size < sizeof inflater->header) continue;
    inflater->header_size = 0;

    bool is_gzip = header[0] == GZIP_ID1 && header[1] == GZIP_ID2;
    if (inflater->state == NEXT_HEADER && !is_gzip) {
      inflater->state = STRAY_BYTES;
      continue;
    }
    /* RFC 1950 makes a zlib header name the method, and be a multiple of 31. */
    bool is_zlib = (header[0] & 0x0f) == Z_DEFLATED && (header[0] << 8 | header[1]) % 31 == 0;
    bool is_raw = inflater->may_be_raw && !is_gzip && !is_zlib;
    inflateReset2(&inflater->stream, is_raw ? RAW_DEFLATE : GZIP_OR_ZLIB);
    inflater->state = MEMBER;
    struct bytes start = {(const char *)header, sizeof inflater->header};
    if (!read_member(inflater, &start, err)) return false;
  }
  return true;
}

bool inflater_finish(const struct inflater *inflater, struct error *err) {
  bool begins_member = inflater->header_size > 0 && inflater->header[0] == GZIP_ID1;
  if (inflater->state == STRAY_BYTES || (inflater->state == NEXT_HEADER && !begins_member)) {
    return true;
  }
  return error_set(err, ERROR_OUTSIDE, "the compressed body breaks off before its end");
}

void inflater_free(struct inflater *inflater) {
  if (inflater == NULL) return;
  inflateEnd(&inflater->stream);
  g_free(inflater);
}
