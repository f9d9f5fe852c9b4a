/* text.h: turns any bytes into valid UTF-8, for places where only text may go. */
#pragma once

#include <glib.h>

#include "base/bytes.h"

/* Appends a JSON string, quotes included. In this and the next, a byte that is not UTF-8 shows as
 * \xNN. */
void text_append_json(GString *out, struct bytes text);
/* Appends one line that is safe on a terminal, since control characters show as escapes. */
void text_append_visible(GString *out, struct bytes text);
/* Appends text in another encoding as UTF-8, with U+FFFD for what is not valid in that encoding.
 * It returns false if iconv does not know the encoding. */
bool text_append_converted(GString *out, struct bytes text, const char *encoding);
/* Copies as much as fits, as valid UTF-8 with a terminator; other bytes become U+FFFD. */
void text_copy(char *to, size_t capacity, struct bytes text);
/* Whether a URL has an "@" besides the one that ends its password. A parser would then take a part
 * of the password for something else, which messages may quote. */
bool text_has_stray_at(const char *url);
