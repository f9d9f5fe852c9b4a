#include "library/records.h"

#include <assert.h>
#include <csv.h>
#include <glib.h>

#include "library/decoder.h"

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"
#define QUOTING_ADVICE "set the option \"quoting\" to false if quotes are ordinary text"

struct records {
  struct decoder *decoder;
  struct decoder_chunk chunk;
  struct records_position at;
  struct records_dialect dialect;
  bool is_preview;
  struct csv_parser parser;

  /* These hold the record that is being read. */
  GString *text;
  uint32_t bounds[RECORDS_MAX_CELLS + 1];
  int count;
  bool is_complete, ends_file, has_needless_quotes;
};

static bool is_one_of(char character, const char *set) {
  return character != '\0' && strchr(set, character) != NULL;
}

bool records_needs_escape(struct bytes cell) {
  const char *at = cell.data, *end = at + cell.size;
  while (at < end && *at == '\'') at++;
  if (end - at >= 2 && at[0] == '-' && g_ascii_isdigit(at[1])) {
    at++;
    while (at < end && is_one_of(*at, "0123456789.,")) at++;
    return at < end; /* A negative number is no formula. */
  }
  while (at < end && is_one_of(*at, " \t\n\v\f\r")) at++;
  return at < end && is_one_of(*at, "=+-@");
}

/* Whether a program that quotes only where it must might have quoted this cell. */
static bool may_need_quotes(struct bytes cell) {
  if (cell.size == 0 || cell.data[0] == ' ' || cell.data[cell.size - 1] == ' ') return true;
  for (size_t i = 0; i < cell.size; i++) {
    if (is_one_of(cell.data[i], "\",;|\t\n")) return true;
  }
  return false;
}

static void on_cell(void *text, size_t size, void *data) {
  struct records *records = data;
  if (++records->count > RECORDS_MAX_CELLS) return;
  struct bytes cell = {text, size};
  if (records->dialect.quoting == RECORDS_PROBABLY_QUOTED && records->parser.quoted) {
    records->has_needless_quotes |= !may_need_quotes(cell);
  }
  if (size > 0 && cell.data[0] == '\'' && records_needs_escape(cell)) {
    cell = (struct bytes){cell.data + 1, size - 1};
  }
  g_string_append_len(records->text, cell.data, (gssize)cell.size);
  records->bounds[records->count] = (uint32_t)records->text->len;
}

static void on_record(int terminator, void *data) {
  ((struct records *)data)->is_complete = true;
}

static int trim_nothing(unsigned char character) {
  return 0;
}

static int trim_spaces(unsigned char character) {
  return character == ' ';
}

static bool next_chunk(struct records *records, struct error *err) {
  if (!decoder_read(records->decoder, &records->chunk, err)) return false;
  records->at.offset = records->chunk.offset;
  records->at.skip = 0;
  return true;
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

void records_restart(struct records *records, struct records_dialect dialect, bool is_preview) {
  assert(records->chunk.offset == 0);
  struct csv_parser *parser = &records->parser;
  csv_free(parser);
  csv_init(parser, CSV_STRICT | CSV_STRICT_FINI | CSV_REPALL_NL);
  csv_set_delim(parser, (unsigned char)dialect.separator);
  /* The text holds no zero byte, so with that as the quote no cell is quoted. */
  if (dialect.quoting == RECORDS_UNQUOTED) csv_set_quote(parser, '\0');
  csv_set_space_func(parser, dialect.trims ? trim_spaces : trim_nothing);
  /* libcsv grows its buffer by this step and does not double it, so a small step is quadratic. */
  csv_set_blk_size(parser, DECODER_CHUNK_BYTES);
  records->dialect = dialect;
  records->is_preview = is_preview;
  bool has_mark = g_str_has_prefix(records->chunk.text.data, BYTE_ORDER_MARK);
  records->at =
      (struct records_position){.skip = has_mark ? sizeof BYTE_ORDER_MARK - 1 : 0, .line = 1};
}

void records_expect_cells(struct records *records, int count) {
  records->at.fewest_cells = count;
}

/* In strict mode, libcsv stops at two kinds of quote. One inside an unquoted cell, as in `5" disk`,
 * can only be text, so it is let through. One inside a quoted cell that does not end the cell is an
 * error, because letting it through would join the rows that follow into that cell. */
static bool parse(struct records *records, const char *text, size_t size, struct error *err) {
  struct csv_parser *parser = &records->parser;
  for (size_t done = 0;;) {
    done += csv_parse(parser, text + done, size - done, on_cell, on_record, records);
    if (done == size) return true;
    if (parser->quoted || csv_error(parser) != CSV_EPARSE) {
      return error_set(err, ERROR_INVALID,
                       "a quoted cell goes on after its closing quote; write a quote inside it "
                       "as \"\", check the option \"separator\", or " QUOTING_ADVICE);
    }
    unsigned char options = (unsigned char)csv_get_opts(parser);
    csv_set_opts(parser, options & ~CSV_STRICT);
    done += csv_parse(parser, text + done, 1, on_cell, on_record, records);
    csv_set_opts(parser, options);
  }
}

/* Returns the unread part of the chunk, which is empty only where the file or the preview ends. */
static const char *unread(struct records *records, struct error *err) {
  bool is_used_up = records->at.skip == (int64_t)records->chunk.text.size;
  if (is_used_up && !records->is_preview && !next_chunk(records, err)) return NULL;
  return records->chunk.text.data + records->at.skip;
}

/* Reads one record, even a blank one. libcsv cannot be told to stop after a record, so it is given
 * one line at a time. */
static bool parse_record(struct records *records, int64_t *line, struct error *err) {
  g_string_truncate(records->text, 0);
  records->count = 0;
  records->is_complete = records->ends_file = records->has_needless_quotes = false;
  *line = records->at.line;
  for (size_t size = 0; !records->is_complete;) {
    const char *text = unread(records, err);
    if (text == NULL) {
      *line = records->at.line;
      return false;
    }
    if (*text == '\0') {
      records->ends_file = true;
      if (csv_fini(&records->parser, on_cell, on_record, records) == 0) return true;
      if (records->is_preview && !records->chunk.is_last) {
        records->count = 0; /* The closing quote may lie beyond the preview. */
        return true;
      }
      return error_set(err, ERROR_INVALID,
                       "a quoted cell has no closing quote; the file may have been cut short, or "
                       "else " QUOTING_ADVICE);
    }

    size_t length = strcspn(text, "\r\n");
    size += length + 1;
    if (size > RECORDS_MAX_BYTES) {
      return error_set(
          err, ERROR_INVALID,
          "the row is over %d MiB; add a closing quote if one is missing, or " QUOTING_ADVICE,
          RECORDS_MAX_BYTES >> 20);
    }
    records->at.skip += (int64_t)length;
    if (!parse(records, text, length, err)) return false;
    if (text[length] == '\0') continue; /* The line goes on in the next chunk. */

    records->at.skip++;
    records->at.line++;
    if (text[length] == '\r') {
      const char *next = unread(records, err);
      if (next == NULL) return false;
      if (*next == '\n') records->at.skip++;
    }
    if (!parse(records, "\n", 1, err)) return false;
  }
  return true;
}

/* Whether the record would be several whole rows if its quotes were text. That is so if its cells
 * hold separators, a line after its first is as wide as other rows, and no line is too wide. */
static bool could_be_several_rows(const struct records *records) {
  int64_t narrowest = records->at.fewest_cells > 0 ? records->at.fewest_cells : records->count;
  int64_t widest = MAX(records->at.fewest_cells, records->count), width = 0;
  bool holds_separator = false, is_first_line = true, has_whole_row = false;
  for (int cell = 0; cell < records->count; cell++) {
    width++;
    for (uint32_t at = records->bounds[cell]; at < records->bounds[cell + 1]; at++) {
      if (records->text->str[at] == records->dialect.separator) {
        holds_separator = true;
        width++;
      } else if (records->text->str[at] == '\n') {
        if (width > widest) return false;
        has_whole_row |= !is_first_line && width >= narrowest;
        is_first_line = false;
        width = 1;
      }
    }
  }
  has_whole_row |= !is_first_line && width >= narrowest;
  return holds_separator && has_whole_row && width <= widest;
}

bool records_read(struct records *records, struct record *record, struct error *err) {
  do {
    if (!parse_record(records, &record->line, err)) return false;
    if (records->count > RECORDS_MAX_CELLS) {
      return error_set(err, ERROR_INVALID, "the row has over %d cells", RECORDS_MAX_CELLS);
    }
  } while (records->is_complete && strspn(records->text->str, " \t") == records->text->len);

  bool checks_quotes = records->dialect.quoting == RECORDS_PROBABLY_QUOTED && !records->is_preview;
  if (checks_quotes && records->has_needless_quotes) {
    return error_set(err, ERROR_INVALID,
                     "the quotes around a cell could be part of its text; set the option "
                     "\"quoting\" to true to remove them, or false to keep them");
  }
  int64_t last_line = records->at.line - (records->ends_file ? 0 : 1);
  if (checks_quotes && last_line > record->line && could_be_several_rows(records)) {
    return error_set(err, ERROR_INVALID,
                     "the lines up to %" G_GINT64_FORMAT
                     " could be one row with a quoted cell, or "
                     "several rows; set the option \"quoting\" to true for one, or false for "
                     "several",
                     last_line);
  }

  int64_t *fewest = &records->at.fewest_cells;
  record->count = records->count;
  record->text = records->text->str;
  record->bounds = records->bounds;
  record->is_cut_short = records->ends_file && records->count < *fewest;
  if (*fewest == 0 || records->count < *fewest) *fewest = records->count;
  return true;
}

struct records_position records_tell(const struct records *records) {
  return records->at;
}

bool records_seek(struct records *records, struct records_position position, struct error *err) {
  assert(!records->is_preview);
  if (!decoder_seek(records->decoder, position.offset, err) || !next_chunk(records, err)) {
    return false;
  }
  struct bytes text = records->chunk.text;
  bool starts_row = position.skip == 0 || position.skip == (int64_t)text.size ||
                    (position.skip > 0 && position.skip < (int64_t)text.size &&
                     is_one_of(text.data[position.skip - 1], "\r\n"));
  if (!starts_row) {
    return error_set(err, ERROR_INVALID, "no row starts at \"from\"; has the file changed?");
  }
  records->at = position;
  return true;
}
