#include "library/xml.h"

#include <expat.h>

struct reader {
  XML_Parser parser;
  GString *tokens;
  size_t most_size;
  int depth;
  bool in_text;
  char *foreign_encoding; /* declared by the document, and unknown to expat */
  bool refused;
  struct error *err;
};

static void refuse(struct reader *reader, const char *format, const char *detail) {
  if (reader->refused) return;
  reader->refused = true;
  error_set(reader->err, ERROR_INVALID, format, detail);
  XML_StopParser(reader->parser, XML_FALSE);
}

/* Expat bounds the work that entities cause; this bounds the result, default attributes too. */
static void add(struct reader *reader, enum xml_token kind, const char *text, size_t size) {
  if (reader->tokens->len + size > reader->most_size) {
    refuse(reader, "%s", "entities or default attributes make the document too large");
    return;
  }
  if (kind == XML_TEXT && reader->in_text) {
    g_string_truncate(reader->tokens, reader->tokens->len - 1);
  } else {
    g_string_append_c(reader->tokens, (char)kind);
  }
  g_string_append_len(reader->tokens, text, (gssize)size);
  g_string_append_c(reader->tokens, '\0');
  reader->in_text = kind == XML_TEXT;
}

static void on_open(void *data, const char *name, const char **attributes) {
  struct reader *reader = data;
  if (++reader->depth > XML_MOST_DEPTH) refuse(reader, "<%s> is nested over 200 deep", name);
  add(reader, XML_OPEN, name, strlen(name));
  for (int i = 0; attributes[i] != NULL; i++) {
    add(reader, i % 2 == 0 ? XML_ATTRIBUTE : XML_VALUE, attributes[i], strlen(attributes[i]));
  }
}

static void on_close(void *data, const char *name) {
  struct reader *reader = data;
  reader->depth--;
  add(reader, XML_CLOSE, "", 0);
}

static void on_text(void *data, const char *text, int size) {
  add(data, XML_TEXT, text, (size_t)size);
}

/* Without these two handlers, expat would leave such an entity out in silence. */
static void on_skipped_entity(void *data, const char *name, int is_parameter) {
  if (!is_parameter) refuse(data, "the entity &%s; is not defined in the document", name);
}

static int on_external_entity(XML_Parser parser, const char *context, const char *base,
                              const char *system_id, const char *public_id) {
  refuse(XML_GetUserData(parser), "external entities, such as \"%s\", are never read", system_id);
  return XML_STATUS_ERROR;
}

static int on_foreign_encoding(void *data, const char *name, XML_Encoding *info) {
  ((struct reader *)data)->foreign_encoding = g_strdup(name);
  return XML_STATUS_ERROR;
}

static bool parse(struct reader *reader, struct bytes text, const char *encoding) {
  XML_Parser parser = reader->parser = XML_ParserCreate(encoding);
  if (parser == NULL) return error_set(reader->err, ERROR_OUTSIDE, "out of memory");
  reader->most_size = 3 * text.size + XML_MOST_GROWTH; /* a byte can take three in UTF-8 */
  XML_SetUserData(parser, reader);
  XML_SetElementHandler(parser, on_open, on_close);
  XML_SetCharacterDataHandler(parser, on_text);
  XML_SetSkippedEntityHandler(parser, on_skipped_entity);
  XML_SetExternalEntityRefHandler(parser, on_external_entity);
  XML_SetUnknownEncodingHandler(parser, on_foreign_encoding, reader);

  bool ok = XML_Parse(parser, text.data, (int)text.size, XML_TRUE) == XML_STATUS_OK;
  if (!ok) {
    if (!reader->refused) {
      error_set(reader->err, ERROR_INVALID, "%s", XML_ErrorString(XML_GetErrorCode(parser)));
    }
    error_prefix(reader->err, "bad XML at line %lu, column %lu", XML_GetCurrentLineNumber(parser),
                 XML_GetCurrentColumnNumber(parser) + 1);
  }
  XML_ParserFree(parser);
  return ok;
}

bool xml_read(struct bytes text, GString *tokens, struct error *err) {
  if (text.size > XML_MOST_BYTES) {
    return error_set(err, ERROR_INVALID, "the XML is over %d MiB", XML_MOST_BYTES >> 20);
  }
  struct reader reader = {.tokens = tokens, .err = err};
  bool ok = parse(&reader, text, NULL);
  g_autofree char *encoding = reader.foreign_encoding;
  if (encoding == NULL) return ok;

  gsize read = 0, size = 0;
  g_autofree char *utf8 =
      g_convert(text.data, (gssize)text.size, "UTF-8", encoding, &read, &size, NULL);
  if (utf8 != NULL) return parse(&reader, (struct bytes){utf8, size}, "UTF-8");
  size_t line = 1;
  for (size_t i = 0; i < read; i++) line += text.data[i] == '\n';
  return error_set(err, ERROR_INVALID, "bad XML at line %zu: cannot read it as \"%s\" text", line,
                   encoding);
}
