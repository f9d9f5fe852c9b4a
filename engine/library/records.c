#include "library/records.h"

#include <csv.h>
#include <glib.h>

#include "library/decoder.h"

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

struct records {
  struct decoder *decoder;
  struct bytes chunk;
  struct records_position at;
  bool preview;
  struct csv_parser parser;

  /* The record being read. */
  GString *text;
  uint32_t bounds[RECORDS_MOST_CELLS + 1];
  int count;
  bool complete;
};

static void on_cell(void *cell, size_t size, void *data) {
  struct records *records = data;
  if (++records->count > RECORDS_MOST_CELLS) return;
  g_string_append_len(records->text, cell, (gssize)size);
  records->bounds[records->count] = (uint32_t)records->text->len;
}

static void on_record(int terminator, void *data) {
  ((struct records *)data)->complete = true;
}

static int never_trim(unsigned char character) {
  return 0;
}

static bool next_chunk(struct records *records, struct error *err) {
  records->at.skip = 0;
  return decoder_read(records->decoder, &records->chunk, &records->at.offset, err);
}

struct records *records_open(const char *path, const char *encoding, struct error *err) {
  struct records *records = g_new0(struct records, 1);
  records->text = g_string_new(NULL);
  records->decoder = decoder_open(path, encoding, err);
  if (records->decoder != NULL && next_chunk(records, err)) return records;
  if (records->decoder != NULL && err->kind == ERROR_INVALID) error_prefix(err, "line 1");
  records_close(records);
  return NULL;
}

void records_close(struct records *records) {
  if (records == NULL) return;
  csv_free(&records->parser);
  decoder_close(records->decoder);
  g_string_free(records->text, TRUE);
  g_free(records);
}

void records_restart(struct records *records, char separator, bool preview) {
  csv_free(&records->parser);
  csv_init(&records->parser, CSV_STRICT | CSV_STRICT_FINI | CSV_REPALL_NL);
  csv_set_delim(&records->parser, (unsigned char)separator);
  csv_set_space_func(&records->parser, never_trim);
  csv_set_blk_size(&records->parser, DECODER_CHUNK); /* it grows by adding, not by doubling */
  records->preview = preview;
  records->at.line = 1;
  bool marked = g_str_has_prefix(records->chunk.data, BYTE_ORDER_MARK);
  records->at.skip = marked ? sizeof BYTE_ORDER_MARK - 1 : 0;
}

static int is_space(unsigned char character) {
  return character == ' ';
}

void records_trim(struct records *records) {
  csv_set_space_func(&records->parser, is_space);
}

/* Strict libcsv stops at two kinds of quote. One in a bare cell (5" disk) can only be text. One
 * that does not end its quoted cell would, if let pass, swallow the rows that follow. */
static bool parse(struct records *records, const char *text, size_t size, struct error *err) {
  struct csv_parser *parser = &records->parser;
  size_t done = 0;
  while ((done += csv_parse(parser, text + done, size - done, on_cell, on_record, records)) <
         size) {
    if (parser->quoted || csv_error(parser) != CSV_EPARSE) {
      return error_set(err, ERROR_INVALID,
                       "a quoted cell goes on after its closing quote; write a quote inside it "
                       "as \"\", or check the option \"separator\"");
    }
    unsigned char options = (unsigned char)csv_get_opts(parser);
    csv_set_opts(parser, options & ~CSV_STRICT);
    done += csv_parse(parser, text + done, 1, on_cell, on_record, records);
    csv_set_opts(parser, options);
  }
  return true;
}

/* The unread part of the chunk, which is empty only where the file or the preview ends. */
static const char *unread(struct records *records, struct error *err) {
  bool used_up = records->at.skip == (int64_t)records->chunk.size;
  if (used_up && !records->preview && !next_chunk(records, err)) return NULL;
  return records->chunk.data + records->at.skip;
}

static bool parse_line_break(struct records *records, char first, struct error *err) {
  records->at.skip++;
  records->at.line++;
  if (first == '\r') {
    const char *next = unread(records, err);
    if (next == NULL) return false;
    if (*next == '\n') records->at.skip++;
  }
  return parse(records, "\n", 1, err);
}

static bool parse_end(struct records *records, struct error *err) {
  if (csv_fini(&records->parser, on_cell, on_record, records) == 0) return true;
  return error_set(err, ERROR_INVALID, "a quoted cell has no closing quote");
}

/* Gives libcsv a line at a time, which is how it can be stopped after one record. */
static bool read_any(struct records *records, int64_t *line, struct error *err) {
  g_string_truncate(records->text, 0);
  records->count = 0;
  records->complete = false;
  *line = records->at.line;
  for (size_t size = 0; !records->complete;) {
    const char *text = unread(records, err);
    if (text == NULL) {
      *line = records->at.line;
      return false;
    }
    if (*text == '\0') return parse_end(records, err);

    size_t length = strcspn(text, "\r\n");
    size += length + 1;
    if (size > RECORDS_MOST_BYTES) {
      return error_set(err, ERROR_INVALID, "the row is over %d MiB; is a closing quote missing?",
                       RECORDS_MOST_BYTES >> 20);
    }
    records->at.skip += (int64_t)length;
    if (!parse(records, text, length, err)) return false;
    if (text[length] != '\0' && !parse_line_break(records, text[length], err)) return false;
  }
  return true;
}

bool records_read(struct records *records, struct record *record, struct error *err) {
  do {
    if (!read_any(records, &record->line, err)) return false;
    if (records->count > RECORDS_MOST_CELLS) {
      return error_set(err, ERROR_INVALID, "the row has over %d cells", RECORDS_MOST_CELLS);
    }
  } while (records->complete && strspn(records->text->str, " \t") == records->text->len);
  record->count = records->count;
  record->text = records->text->str;
  record->bounds = records->bounds;
  return true;
}

struct records_position records_tell(const struct records *records) {
  return records->at;
}

bool records_seek(struct records *records, struct records_position position, struct error *err) {
  if (!decoder_seek(records->decoder, position.offset, err) || !next_chunk(records, err)) {
    return false;
  }
  bool fits = position.skip >= 0 && position.skip <= (int64_t)records->chunk.size;
  if (fits && position.skip > 0 && position.skip < (int64_t)records->chunk.size) {
    fits = strchr("\r\n", records->chunk.data[position.skip - 1]) != NULL;
  }
  if (!fits)
    return error_set(err, ERROR_INVALID, "no row starts at \"from\"; has the file changed?");
  records->at = position;
  return true;
}
