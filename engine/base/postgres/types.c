#include "base/postgres/types.h"

#include <inttypes.h>

/* A zero byte is not text either. */
static bool is_text(const struct parameters *parameters, int i) {
  return g_utf8_validate_len(parameters->values[i], (gsize)parameters->sizes[i], NULL);
}

/* Whether the parameter would change if it were sent as it is to some type. The server turns a
 * float8 into a numeric by way of 15 digits, and a backslash is an escape to a bytea. */
static bool depends_on_type(const struct parameters *parameters, int i) {
  if (parameters->types[i] != 0 || parameters->kinds[i] == VALUE_NULL) return false;
  return parameters->kinds[i] != VALUE_TEXT || !is_text(parameters, i) ||
         strchr(parameters->values[i], '\\') != NULL;
}

struct parameters parameters_of(const struct value *given, size_t count) {
  struct parameters parameters = {.count = (int)count,
                                  .kinds = g_new0(enum value_type, count),
                                  .types = g_new0(Oid, count),
                                  .inferred = g_new0(Oid, count),
                                  .bases = g_new0(Oid, count),
                                  .values = g_new0(char *, count),
                                  .sizes = g_new0(int, count),
                                  .formats = g_new0(int, count)};
  for (int i = 0; i < parameters.count; i++) {
    struct value value = given[i];
    char **text = &parameters.values[i];
    parameters.kinds[i] = value.type;
    if (value.type == VALUE_INTEGER) {
      /* It gets the smaller type if it fits, since many functions take no other. */
      parameters.types[i] = value.integer == (int32_t)value.integer ? OID_INT4 : OID_INT8;
      *text = g_strdup_printf("%" PRId64, value.integer);
    } else if (value.type == VALUE_FLOAT) {
      *text = g_malloc(G_ASCII_DTOSTR_BUF_SIZE);
      if (value_write_float(value.real, *text)) parameters.types[i] = OID_FLOAT8;
    } else if (value.type == VALUE_BOOLEAN) {
      *text = g_strdup(value.integer ? "1" : "0"); /* This suits a boolean and an integer alike. */
    } else if (value.type != VALUE_NULL) {
      /* A string's type is left to the server, so that it can be a time or JSON. */
      *text = g_string_free(g_string_new_len(value.bytes.data, (gssize)value.bytes.size), false);
      parameters.sizes[i] = (int)value.bytes.size;
      parameters.formats[i] = value.type == VALUE_BLOB;
      if (value.type == VALUE_BLOB) parameters.types[i] = OID_BYTEA;
    }
    parameters.needs_types |= depends_on_type(&parameters, i);
  }
  return parameters;
}

void parameters_describe(struct parameters *parameters, const PGresult *description) {
  for (int i = 0; i < parameters->count; i++) {
    parameters->inferred[i] = parameters->bases[i] = libpq.paramtype(description, i);
  }
}

Oid parameters_unknown_type(const struct parameters *parameters) {
  for (int i = 0; i < parameters->count; i++) {
    Oid type = parameters->bases[i];
    if (type >= OID_FIRST_CREATED && depends_on_type(parameters, i)) return type;
  }
  return 0;
}

void parameters_set_base(struct parameters *parameters, Oid type, Oid base) {
  for (int i = 0; i < parameters->count; i++) {
    if (parameters->bases[i] == type) parameters->bases[i] = base;
  }
}

bool parameters_adapt(struct parameters *parameters, bool only_reads, struct error *err) {
  for (int i = 0; i < parameters->count; i++) {
    if (!depends_on_type(parameters, i)) continue;
    Oid type = parameters->bases[i];
    bool is_json = type == OID_JSON || type == OID_JSONB;
    if (parameters->kinds[i] == VALUE_FLOAT) {
      parameters->types[i] = type == OID_NUMERIC || is_json ? parameters->inferred[i] : OID_FLOAT8;
    } else if (parameters->kinds[i] == VALUE_BOOLEAN && is_json) {
      bool is_true = parameters->values[i][0] == '1';
      g_free(parameters->values[i]);
      parameters->values[i] = g_strdup(is_true ? "true" : "false");
    } else if (parameters->kinds[i] == VALUE_BOOLEAN) {
      if (type == OID_TEXT) parameters->types[i] = OID_INT4;
    } else if (type == OID_BYTEA || (!is_text(parameters, i) && type == OID_TEXT && only_reads)) {
      /* The server infers text where nothing shows a type. A text column, though, would take a
       * bytea and silently store its hexadecimal form. */
      parameters->types[i] = OID_BYTEA;
      parameters->formats[i] = 1;
    } else if (!is_text(parameters, i)) {
      return error_set(
          err, ERROR_INVALID,
          "parameter %d is not UTF-8 text; on PostgreSQL, such bytes need a bytea column", i + 1);
    }
  }
  return true;
}

bool parameters_type_floats(struct parameters *parameters) {
  bool has_changed = false;
  for (int i = 0; i < parameters->count; i++) {
    if (parameters->kinds[i] != VALUE_FLOAT || parameters->types[i] != 0) continue;
    parameters->types[i] = OID_FLOAT8;
    has_changed = true;
  }
  return has_changed;
}

int parameters_send(const struct parameters *parameters, PGconn *handle, const char *statement) {
  return libpq.sendQueryParams(handle, statement, parameters->count, parameters->types,
                               (const char *const *)parameters->values, parameters->sizes,
                               parameters->formats, 0);
}

void parameters_clear(struct parameters *parameters) {
  for (int i = 0; i < parameters->count; i++) g_free(parameters->values[i]);
  g_free(parameters->formats);
  g_free(parameters->sizes);
  g_free(parameters->values);
  g_free(parameters->bases);
  g_free(parameters->inferred);
  g_free(parameters->types);
  g_free(parameters->kinds);
}

/* The server describes a column of a domain by the type beneath it. */
static void add_cell(struct result *result, const PGresult *rows, int row, int column) {
  struct bytes text = {libpq.getvalue(rows, row, column),
                       (size_t)libpq.getlength(rows, row, column)};
  Oid type = libpq.ftype(rows, column);
  if (libpq.getisnull(rows, row, column)) {
    result_add(result, (struct value){VALUE_NULL});
  } else if (type == OID_BOOL) {
    result_add(result, (struct value){VALUE_BOOLEAN, .integer = text.data[0] == 't'});
  } else if (type == OID_INT2 || type == OID_INT4 || type == OID_INT8 || type == OID_NUMERIC) {
    result_add(result, value_of_decimal(text));
  } else if (type == OID_FLOAT4 || type == OID_FLOAT8) {
    result_add(result, (struct value){VALUE_FLOAT, .real = g_ascii_strtod(text.data, NULL)});
  } else if (type == OID_BYTEA) {
    unsigned char *bytes = libpq.unescapeBytea((const unsigned char *)text.data, &text.size);
    result_add(result, (struct value){VALUE_BLOB, .bytes = {(const char *)bytes, text.size}});
    libpq.freemem(bytes);
  } else {
    result_add(result, (struct value){VALUE_TEXT, .bytes = text});
  }
}

size_t result_add_rows(struct result *result, const PGresult *rows, size_t limit) {
  size_t count = MIN((size_t)libpq.ntuples(rows), limit);
  for (int row = 0; row < (int)count; row++) {
    for (int column = 0; column < libpq.nfields(rows); column++) {
      if (result->names->len == (guint)column) {
        g_ptr_array_add(result->names, g_strdup(libpq.fname(rows, column)));
      }
      add_cell(result, rows, row, column);
    }
  }
  if (rows != NULL && !g_str_has_prefix(libpq.cmdStatus((PGresult *)rows), "SELECT")) {
    result->changes = g_ascii_strtoll(libpq.cmdTuples((PGresult *)rows), NULL, 10);
  }
  return count;
}
