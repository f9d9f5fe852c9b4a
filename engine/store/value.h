/* value.h: what goes into a statement and comes out of a row. */
#pragma once

#include <stdint.h>

#include "base/bytes.h"

enum value_type { VALUE_NULL, VALUE_BOOLEAN, VALUE_INTEGER, VALUE_FLOAT, VALUE_TEXT, VALUE_BLOB };

struct value {
  enum value_type type;
  union {
    int64_t integer; /* a boolean too */
    double real;
    struct bytes bytes; /* borrowed; NULL data is bound as NULL */
  };
};
