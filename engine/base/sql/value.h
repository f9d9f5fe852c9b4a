/* value.h: what goes into a statement and comes out of a row. */
#pragma once

#include <stdint.h>

#include "base/bytes.h"
#include "base/error.h"

enum value_type {
  VALUE_NULL,
  VALUE_BOOLEAN,
  VALUE_INTEGER,
  VALUE_FLOAT,
  VALUE_TEXT,
  VALUE_BLOB,
  VALUE_GIVEN, /* Only the engine's own statements take it. */
};

#define MOST_GIVEN_COLUMNS 16

/* Rows that a statement is given as one argument, and reads like a table. */
typedef struct given {
  size_t columns;
  size_t rows;
  size_t capacity;
  struct value *values; /* They go row by row. The first row decides the type of each column. */
} Given;

struct value {
  enum value_type type;
  union {
    int64_t integer; /* This holds a boolean too. */
    double real;
    const struct given *given;
    struct bytes bytes; /* They are borrowed. NULL data is bound as NULL. */
  };
};

static inline bool value_has_bytes(struct value value) {
  return value.type == VALUE_TEXT || value.type == VALUE_BLOB;
}

/* Writes the fewest digits that read back as the same float. Says whether 15 were enough. */
bool value_write_float(double real, char text[G_ASCII_DTOSTR_BUF_SIZE]);
/* An integer or a decimal, whose text ends with a zero, becomes a Lua number only if that number is
 * written with the same digits, as 19.99 is. Otherwise it stays text. */
struct value value_of_decimal(struct bytes text);
/* Fails unless a statement is given as many values as it has parameters. A script, which is several
 * statements, can have none. */
bool values_check_count(size_t expected, size_t given, bool is_script, struct error *err);
