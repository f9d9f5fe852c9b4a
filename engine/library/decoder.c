#include "library/decoder.h"

#include <errno.h>
#include <glib.h>
#include <stdio.h>

struct decoder {
  FILE *file;
  char *encoding;
  GIConv converter;
  int64_t offset; /* of raw[0] */
  size_t raw_size;
  char raw[DECODER_CHUNK];
  char text[3 * DECODER_CHUNK + 1];
};

struct decoder *decoder_open(const char *path, const char *encoding, struct error *err) {
  if (encoding == NULL) encoding = "UTF-8";
  GIConv converter = g_iconv_open("UTF-8", encoding);
  if ((intptr_t)converter == -1) {
    error_set(err, ERROR_INVALID, "unknown encoding \"%s\"; `iconv -l` lists them", encoding);
    return NULL;
  }
  FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "re");
  if (file == NULL) {
    error_set(err, ERROR_OUTSIDE, "%s", g_strerror(errno));
    g_iconv_close(converter);
    return NULL;
  }
  struct decoder *decoder = g_new(struct decoder, 1); /* not zeroed: most of it stays untouched */
  decoder->file = file;
  decoder->encoding = g_strdup(encoding);
  decoder->converter = converter;
  decoder->offset = 0;
  decoder->raw_size = 0;
  return decoder;
}

void decoder_close(struct decoder *decoder) {
  if (decoder == NULL) return;
  g_free(decoder->encoding);
  if (decoder->file != stdin) (void)fclose(decoder->file);
  g_iconv_close(decoder->converter);
  g_free(decoder);
}

bool decoder_read(struct decoder *decoder, struct bytes *text, int64_t *offset, struct error *err) {
  decoder->raw_size +=
      fread(decoder->raw + decoder->raw_size, 1, DECODER_CHUNK - decoder->raw_size, decoder->file);
  if (ferror(decoder->file)) return error_set(err, ERROR_OUTSIDE, "%s", g_strerror(errno));

  /* The conversion stops at a bad or a cut character, which then starts the next chunk. */
  char *in = decoder->raw, *out = decoder->text;
  size_t left = decoder->raw_size, room = sizeof decoder->text - 1;
  g_iconv(decoder->converter, &in, &left, &out, &room);
  if (left == 0 && feof(decoder->file)) g_iconv(decoder->converter, NULL, NULL, &out, &room);
  *out = '\0';

  *text = bytes_of(decoder->text);
  *offset = decoder->offset;
  if (text->data + text->size != out) { /* a zero byte: have the next read fail */
    in = decoder->raw;
    left = DECODER_CHUNK;
    memset(decoder->raw, 0, left);
  }
  decoder->offset += in - decoder->raw;
  memmove(decoder->raw, in, left);
  decoder->raw_size = left;
  if (text->size > 0 || left == 0) return true;
  return error_set(err, ERROR_INVALID,
                   "this is not %s text; name the file's encoding with the option \"encoding\", "
                   "such as \"windows-1252\" or \"UTF-16\"",
                   decoder->encoding);
}

bool decoder_seek(struct decoder *decoder, int64_t offset, struct error *err) {
  if (fseeko(decoder->file, offset, SEEK_SET) != 0) {
    return error_set(err, ERROR_OUTSIDE, "cannot resume: %s", g_strerror(errno));
  }
  /* Only at the top does the converter meet a byte-order mark again. */
  if (offset == 0) g_iconv(decoder->converter, NULL, NULL, NULL, NULL);
  decoder->offset = offset;
  decoder->raw_size = 0;
  return true;
}
