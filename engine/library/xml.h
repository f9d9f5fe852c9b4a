/* xml.h: reads an XML document into a flat list of tokens. Nothing outside the text is ever read.
 * Names stay as written, prefix included. */
#pragma once

#include <glib.h>

#include "base/bytes.h"
#include "base/error.h"

enum {
  XML_MOST_BYTES = 64 << 20,
  XML_MOST_GROWTH = 1 << 20, /* Entities and default attributes may add so many bytes. */
  /* How many entities may refer to others. Expat follows a chain of them on the C stack. */
  XML_MOST_NESTING_ENTITIES = 1000,
  XML_MOST_DEPTH = 200,
};

/* A token is one of these bytes, then UTF-8 text, then a zero byte. */
enum xml_token {
  XML_OPEN = '<',      /* The text is an element's name. */
  XML_ATTRIBUTE = '@', /* The text is an attribute's name, and the next token is its value. */
  XML_VALUE = '=',
  XML_TEXT = '"', /* Two of these never come in a row. */
  XML_CLOSE = '>',
};

/* Fills the empty `tokens`. On failure the message names the line. */
bool xml_read(struct bytes text, GString *tokens, struct error *err);
