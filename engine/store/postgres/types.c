#include "store/postgres/types.h"

#include <errno.h>
#include <inttypes.h>

#include "store/postgres/postgres.h"

static bool is_text(struct bytes bytes) {
  return g_utf8_validate_len(bytes.data, bytes.size, NULL); /* which refuses a zero too */
}

/* A string's type is left to the server, so that it can be a time or JSON. An integer gets the
 * smaller type if it fits, since many functions take no other. */
static void set(struct parameters *parameters, int i, struct value value) {
  char **text = &parameters->values[i];
  if (value.type == VALUE_INTEGER) {
    parameters->types[i] = value.integer == (int32_t)value.integer ? OID_INT4 : OID_INT8;
    *text = g_strdup_printf("%" PRId64, value.integer);
  } else if (value.type == VALUE_FLOAT) {
    parameters->types[i] = OID_FLOAT8;
    *text = g_ascii_dtostr(g_malloc(G_ASCII_DTOSTR_BUF_SIZE), G_ASCII_DTOSTR_BUF_SIZE, value.real);
  } else if (value.type == VALUE_BOOLEAN) {
    *text = g_strdup(value.integer ? "1" : "0"); /* fits a boolean and an integer column alike */
    parameters->needs_types = true;
  } else if (value.type == VALUE_BLOB) {
    *text = g_memdup2(value.bytes.data, value.bytes.size + 1);
    parameters->sizes[i] = (int)value.bytes.size;
    parameters->types[i] = OID_BYTEA;
    parameters->formats[i] = 1;
  } else if (value.type != VALUE_NULL) {
    *text = g_memdup2(value.bytes.data, value.bytes.size + 1); /* Lua's strings end with a zero */
    parameters->sizes[i] = (int)value.bytes.size;
    /* Other text means the same to a bytea column. */
    parameters->needs_types |= !is_text(value.bytes) || strchr(*text, '\\') != NULL;
  }
}

Parameters parameters_of(const struct value *given, size_t count) {
  Parameters parameters = {given,
                           (int)count,
                           g_new0(Oid, count),
                           g_new0(char *, count),
                           g_new0(int, count),
                           g_new0(int, count)};
  for (int i = 0; i < parameters.count; i++) set(&parameters, i, given[i]);
  return parameters;
}

bool parameters_adapt(struct parameters *parameters, const PGresult *description,
                      struct error *err) {
  for (int i = 0; i < parameters->count; i++) {
    struct value value = parameters->given[i];
    Oid type = libpq.paramtype(description, i);
    if (value.type == VALUE_BOOLEAN && type == OID_TEXT) parameters->types[i] = OID_INT4;
    if (value.type != VALUE_TEXT) continue;
    parameters->formats[i] = type == OID_BYTEA;
    if (type != OID_BYTEA && !is_text(value.bytes)) {
      return error_set(
          err, ERROR_INVALID,
          "parameter %d is not UTF-8 text; on PostgreSQL, such bytes need a bytea column", i + 1);
    }
  }
  return true;
}

void parameters_clear(struct parameters *parameters) {
  for (int i = 0; i < parameters->count; i++) g_free(parameters->values[i]);
  g_free(parameters->formats);
  g_free(parameters->sizes);
  g_free(parameters->values);
  g_free(parameters->types);
}

/* A sum of integers is a numeric, and should still be an integer. */
static struct value number_of(const char *text, bool may_be_whole) {
  char *end;
  errno = 0;
  int64_t integer = g_ascii_strtoll(text, &end, 10);
  return may_be_whole && *end == '\0' && errno == 0
             ? (struct value){VALUE_INTEGER, .integer = integer}
             : (struct value){VALUE_FLOAT, .real = g_ascii_strtod(text, NULL)};
}

void result_add_text(struct result *result, const PGresult *rows, int row, int column) {
  struct bytes text = {libpq.getvalue(rows, row, column),
                       (size_t)libpq.getlength(rows, row, column)};
  Oid type = libpq.ftype(rows, column);
  if (libpq.getisnull(rows, row, column)) {
    result_add(result, (struct value){VALUE_NULL});
  } else if (type == OID_BOOL) {
    result_add(result, (struct value){VALUE_BOOLEAN, .integer = text.data[0] == 't'});
  } else if (type == OID_INT2 || type == OID_INT4 || type == OID_INT8 || type == OID_NUMERIC ||
             type == OID_FLOAT4 || type == OID_FLOAT8) {
    result_add(result, number_of(text.data, type != OID_FLOAT4 && type != OID_FLOAT8));
  } else if (type == OID_BYTEA) {
    unsigned char *bytes = libpq.unescapeBytea((const unsigned char *)text.data, &text.size);
    result_add(result, (struct value){VALUE_BLOB, .bytes = {(const char *)bytes, text.size}});
    libpq.freemem(bytes);
  } else {
    result_add(result, (struct value){VALUE_TEXT, .bytes = text});
  }
}
