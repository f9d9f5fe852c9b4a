/* header.h: a header of an HTTP request or reply. */
#pragma once

#include "base/bytes.h"
#include "base/error.h"

struct header {
  const char *name;
  const char *value;
};

/* Checks that each header is one line with a well-formed name, so that no text in it can add
 * another, and that none says where the body ends, which is for the sender to work out. */
bool headers_check(const struct header *headers, size_t count, struct error *err);
/* Returns whether the text is fit to be a header's name or a method. */
bool header_is_token(const char *text);
