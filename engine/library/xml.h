/* xml.h: reads an XML document into a flat list of tokens. Nothing outside the text is ever read.
 * Names stay as written, prefix included. */
#pragma once

#include <glib.h>

#include "base/bytes.h"
#include "base/error.h"

enum {
  XML_MOST_BYTES = 64 << 20,
  XML_MOST_GROWTH = 1 << 20, /* through entities and default attributes, past the text's own */
  XML_MOST_DEPTH = 200,
};

/* A token is one of these bytes, then UTF-8 text, then a zero byte. */
enum xml_token {
  XML_OPEN = '<',      /* an element's name */
  XML_ATTRIBUTE = '@', /* its value is the next token */
  XML_VALUE = '=',
  XML_TEXT = '"', /* never two in a row */
  XML_CLOSE = '>',
};

/* Fills the empty `tokens`. On failure the message names the line. */
bool xml_read(struct bytes text, GString *tokens, struct error *err);
