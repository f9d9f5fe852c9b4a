#include "library/database/mysql_types.h"

#include <float.h>
#include <math.h>

struct cell {
  union {
    float single;
    double real;
    char text[128]; /* Any number fits, with a zero after it. Longer text is fetched apart. */
  };
  unsigned long size;
  my_bool is_null;
};

struct columns {
  MYSQL_STMT *statement;
  unsigned count;
  struct cell cells[];
};

bool parameters_bind(MYSQL_STMT *statement, const struct value *values, size_t count,
                     struct error *err) {
  if (!values_check_count(libmariadb.stmt_param_count(statement), count, false, err)) return false;
  g_autofree MYSQL_BIND *binds = g_new0(MYSQL_BIND, count);
  for (size_t i = 0; i < count; i++) {
    const struct value *value = &values[i];
    MYSQL_BIND *bind = &binds[i];
    if (value->type == VALUE_NULL) {
      bind->buffer_type = MYSQL_TYPE_NULL;
    } else if (value->type == VALUE_INTEGER || value->type == VALUE_BOOLEAN) {
      bind->buffer_type = MYSQL_TYPE_LONGLONG;
      bind->buffer = (void *)&value->integer;
    } else if (value->type != VALUE_FLOAT) {
      bool is_text = value->type == VALUE_TEXT &&
                     g_utf8_validate_len(value->bytes.data, value->bytes.size, NULL);
      bind->buffer_type = is_text ? MYSQL_TYPE_STRING : MYSQL_TYPE_BLOB;
      bind->buffer = (void *)value->bytes.data;
      bind->buffer_length = value->bytes.size;
    } else if (isfinite(value->real)) {
      bind->buffer_type = MYSQL_TYPE_DOUBLE;
      bind->buffer = (void *)&value->real;
    } else {
      return error_set(err, ERROR_INVALID,
                       "parameter %zu is not a finite number, which MySQL cannot hold", i + 1);
    }
  }
  return count == 0 || !libmariadb.stmt_bind_param(statement, binds) ||
         error_set(err, ERROR_OUTSIDE, "%s", libmariadb.stmt_error(statement));
}

struct columns *columns_bind(MYSQL_STMT *statement) {
  unsigned count = libmariadb.stmt_field_count(statement);
  const MYSQL_FIELD *fields = libmariadb.stmt_fetch_fields(statement);
  struct columns *columns = g_malloc0(sizeof *columns + count * sizeof(struct cell));
  columns->statement = statement;
  columns->count = count;
  g_autofree MYSQL_BIND *binds = g_new0(MYSQL_BIND, count);
  for (unsigned i = 0; i < count; i++) {
    struct cell *cell = &columns->cells[i];
    bool is_float = fields[i].type == MYSQL_TYPE_FLOAT || fields[i].type == MYSQL_TYPE_DOUBLE;
    binds[i] = (MYSQL_BIND){.buffer_type = is_float ? fields[i].type : MYSQL_TYPE_STRING,
                            .buffer = cell->text,
                            .buffer_length = sizeof cell->text,
                            .length = &cell->size,
                            .is_null = &cell->is_null};
  }
  libmariadb.stmt_bind_result(statement, binds);
  return columns;
}

/* The float with the fewest digits that is the same in single precision, so that 0.1 stays 0.1. */
static double widen(float single) {
  for (int digits = FLT_DIG; digits < FLT_DECIMAL_DIG; digits++) {
    char format[8];
    char text[G_ASCII_DTOSTR_BUF_SIZE];
    g_snprintf(format, sizeof format, "%%.%dg", digits);
    double real = g_ascii_strtod(g_ascii_formatd(text, sizeof text, format, single), NULL);
    if ((float)real == single) return real;
  }
  return single;
}

/* The bytes of a BIT column are a big-endian number without a sign, which is written out here. */
static struct value read_bits(struct cell *cell) {
  uint64_t bits = 0;
  for (unsigned long i = 0; i < cell->size; i++) bits = bits << 8 | (unsigned char)cell->text[i];
  g_snprintf(cell->text, sizeof cell->text, "%" G_GUINT64_FORMAT, bits);
  return value_of_decimal(bytes_of(cell->text));
}

static struct value read_short_cell(struct cell *cell, enum enum_field_types type) {
  struct bytes text = {cell->text, cell->size};
  switch (type) {
    case MYSQL_TYPE_FLOAT:
      return (struct value){VALUE_FLOAT, .real = widen(cell->single)};
    case MYSQL_TYPE_DOUBLE:
      return (struct value){VALUE_FLOAT, .real = cell->real};
    case MYSQL_TYPE_BIT:
      return read_bits(cell);
    case MYSQL_TYPE_TINY:
    case MYSQL_TYPE_SHORT:
    case MYSQL_TYPE_INT24:
    case MYSQL_TYPE_LONG:
    case MYSQL_TYPE_LONGLONG:
    case MYSQL_TYPE_YEAR:
    case MYSQL_TYPE_DECIMAL:
    case MYSQL_TYPE_NEWDECIMAL:
      cell->text[cell->size] = '\0';
      return value_of_decimal(text);
    default:
      return (struct value){VALUE_TEXT, .bytes = text};
  }
}

void columns_add_row(struct columns *columns, struct result *rows) {
  const MYSQL_FIELD *fields = libmariadb.stmt_fetch_fields(columns->statement);
  for (unsigned i = 0; i < columns->count; i++) {
    struct cell *cell = &columns->cells[i];
    if (rows->names->len == i) g_ptr_array_add(rows->names, g_strdup(fields[i].name));
    if (cell->is_null) {
      result_add(rows, (struct value){VALUE_NULL});
    } else if (cell->size < sizeof cell->text) {
      result_add(rows, read_short_cell(cell, fields[i].type));
    } else {
      g_autofree char *text = g_malloc(cell->size + 1);
      MYSQL_BIND bind = {
          .buffer_type = MYSQL_TYPE_STRING, .buffer = text, .buffer_length = cell->size + 1};
      libmariadb.stmt_fetch_column(columns->statement, &bind, i, 0);
      result_add(rows, (struct value){VALUE_TEXT, .bytes = {text, cell->size}});
    }
  }
}

void columns_free(struct columns *columns) {
  g_free(columns);
}
