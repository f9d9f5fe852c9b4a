/* text.h: writes any bytes where only text may go. Bytes that are not UTF-8 show as \xNN. */
#pragma once

#include <glib.h>

#include "base/bytes.h"

/* Appends a JSON string, quotes included. */
void text_append_json(GString *out, struct bytes text);
/* Appends one line that cannot steer a terminal: control characters show as escapes. */
void text_append_visible(GString *out, struct bytes text);
/* Copies as much as fits, as valid UTF-8 with a terminator; other bytes become U+FFFD. */
void text_copy(char *to, size_t capacity, struct bytes text);
