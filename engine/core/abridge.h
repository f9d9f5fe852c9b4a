/* abridge.h: making a stored value smaller, so that it can still be read and searched.
 *
 * Long strings and long tables lose their ends, while the short fields beside them stay. A payload
 * with a customer's id and a whole document thus keeps the id. Values are in CBOR. */
#pragma once

#include <glib.h>

#include "base/bytes.h"

/* Appends a valid value of at most `room` bytes, which must be 16 or more. The given value may
 * itself be only the start of one. */
void abridge_value(GString *out, struct bytes value, size_t room);
/* The start of a text, at most `room` bytes long, without half a UTF-8 character at its end. */
struct bytes abridge_text(struct bytes text, size_t room);
/* What follows the first value in a run of values. */
struct bytes abridge_skip(struct bytes values);
