#include "library/decoder.h"

#include <glib.h>

#include "library/input.h"

struct decoder {
  struct input *input;
  char *encoding;
  GIConv converter;
  bool has_stopped; /* The last chunk ended at something that is not text. */
  bool has_met_zero;
  /* These bytes have been read and are not yet converted. They start at `offset` in the file. */
  int64_t offset;
  size_t raw_size;
  char raw[DECODER_CHUNK_BYTES];
  char text[3 * DECODER_CHUNK_BYTES + 1];
};

struct decoder *decoder_open(const char *path, const char *encoding, struct error *err) {
  if (encoding == NULL) encoding = "UTF-8";
  GIConv converter = g_iconv_open("UTF-8", encoding);
  if ((intptr_t)converter == -1) {
    error_set(err, ERROR_INVALID, "unknown encoding \"%s\"; `iconv -l` lists them", encoding);
    return NULL;
  }
  struct input *input = input_open(path, err);
  if (input == NULL) {
    g_iconv_close(converter);
    return NULL;
  }
  /* The buffers are not zeroed, because a small file touches little of them. */
  struct decoder *decoder = g_new(struct decoder, 1);
  decoder->input = input;
  decoder->encoding = g_strdup(encoding);
  decoder->converter = converter;
  decoder->has_stopped = decoder->has_met_zero = false;
  decoder->offset = 0;
  decoder->raw_size = 0;
  return decoder;
}

void decoder_close(struct decoder *decoder) {
  if (decoder == NULL) return;
  g_free(decoder->encoding);
  input_close(decoder->input);
  g_iconv_close(decoder->converter);
  g_free(decoder);
}

static bool refuse_text(const struct decoder *decoder, struct error *err) {
  return error_set(err, ERROR_INVALID,
                   "this is not %s text%s name the file's encoding with the option \"encoding\", "
                   "such as \"windows-1252\" or \"UTF-16\"",
                   decoder->encoding,
                   decoder->has_met_zero ? ", since it holds a zero byte; remove that, or" : ";");
}

bool decoder_read(struct decoder *decoder, struct decoder_chunk *chunk, struct error *err) {
  if (decoder->has_stopped) return refuse_text(decoder, err);
  size_t wanted = DECODER_CHUNK_BYTES - decoder->raw_size, count;
  if (!input_read(decoder->input, decoder->raw + decoder->raw_size, wanted, &count, err)) {
    return false;
  }

  /* The conversion stops at an invalid or incomplete character, which starts the next chunk. */
  char *in = decoder->raw, *out = decoder->text;
  size_t left = decoder->raw_size + count, room = sizeof decoder->text - 1;
  g_iconv(decoder->converter, &in, &left, &out, &room);
  bool is_last = left == 0 && count < wanted;
  if (is_last) g_iconv(decoder->converter, NULL, NULL, &out, &room);

  /* The converter lets a zero through, and in glibc also numbers beyond the end of Unicode. */
  const char *end;
  decoder->has_stopped = !g_utf8_validate_len(decoder->text, (size_t)(out - decoder->text), &end);
  decoder->has_met_zero = decoder->has_stopped && *end == '\0';
  struct bytes text = {decoder->text, (size_t)(end - decoder->text)};
  decoder->text[text.size] = '\0';
  *chunk = (struct decoder_chunk){text, decoder->offset, is_last && !decoder->has_stopped};
  decoder->offset += in - decoder->raw;
  memmove(decoder->raw, in, left);
  decoder->raw_size = left;
  return text.size > 0 || (left == 0 && !decoder->has_stopped) || refuse_text(decoder, err);
}

bool decoder_seek(struct decoder *decoder, int64_t offset, struct error *err) {
  if (!input_seek(decoder->input, offset, err)) return false;
  /* The converter must remember the byte order, unless it is about to read the mark again. */
  if (offset == 0) g_iconv(decoder->converter, NULL, NULL, NULL, NULL);
  decoder->has_stopped = decoder->has_met_zero = false;
  decoder->offset = offset;
  decoder->raw_size = 0;
  return true;
}
