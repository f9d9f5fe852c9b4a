#include "store/postgres/types.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>

#include "store/sql.h"

static int64_t signed_of(const unsigned char *data, size_t size) {
  uint64_t number = size > 0 && (data[0] & 0x80) != 0 ? UINT64_MAX : 0;
  for (size_t i = 0; i < size; i++) number = number << 8 | data[i];
  return (int64_t)number;
}

/* A sum of integers is a numeric. Its binary form has a count of digits, a weight, a sign and a
 * scale, and then digits in base 10000. */
static int64_t whole_numeric(const unsigned char *data) {
  int64_t digits = signed_of(data, 2);
  int64_t number = 0;
  for (int64_t i = 0; i <= signed_of(data + 2, 2); i++) {
    number = number * 10000 + (i < digits ? signed_of(data + 8 + 2 * i, 2) : 0);
  }
  return data[4] != 0 ? -number : number;
}

struct value binary_value(const PGresult *result, int row, int column) {
  if (libpq.getisnull(result, row, column)) return (struct value){VALUE_NULL};
  struct bytes bytes = {libpq.getvalue(result, row, column),
                        (size_t)libpq.getlength(result, row, column)};
  const unsigned char *data = (const unsigned char *)bytes.data;
  switch (libpq.ftype(result, column)) {
    case OID_BOOL:
    case OID_INT2:
    case OID_INT4:
    case OID_INT8:
      return (struct value){VALUE_INTEGER, .integer = signed_of(data, bytes.size)};
    case OID_FLOAT8:
      return (struct value){VALUE_FLOAT, .integer = signed_of(data, bytes.size)};
    case OID_NUMERIC:
      return (struct value){VALUE_INTEGER, .integer = whole_numeric(data)};
    case OID_BYTEA:
      return (struct value){VALUE_BLOB, .bytes = bytes};
    default:
      return (struct value){VALUE_TEXT, .bytes = bytes};
  }
}

/* Writes the fewest digits that read back as the same float. Says whether 15 were enough. */
static bool write_float(double real, char text[G_ASCII_DTOSTR_BUF_SIZE]) {
  static const char *const formats[] = {"%.15g", "%.16g", "%.17g"};
  size_t i = 0;
  do g_ascii_formatd(text, G_ASCII_DTOSTR_BUF_SIZE, formats[i++], real);
  while (i < G_N_ELEMENTS(formats) && !isnan(real) && g_ascii_strtod(text, NULL) != real);
  return i == 1;
}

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
      if (write_float(value.real, *text)) parameters.types[i] = OID_FLOAT8;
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

/* Replaces a domain with the type beneath it, and beneath any other domains in between. */
static bool find_base_type(struct pgconn *conn, Oid *type, struct error *err) {
  while (*type >= OID_FIRST_CREATED) {
    const PGresult *base = pgconn_ask(
        conn, "SELECT typbasetype::bigint FROM pg_type WHERE oid = :type::oid AND typtype = 'd'",
        ARGUMENTS(INT(type, *type)), err);
    if (base == NULL) return false;
    if (libpq.ntuples(base) == 0) break;
    *type = (Oid)binary_value(base, 0, 0).integer;
  }
  return true;
}

bool parameters_adapt(struct parameters *parameters, struct pgconn *conn, bool only_reads,
                      struct error *err) {
  g_autofree Oid *inferred = g_new(Oid, parameters->count);
  for (int i = 0; i < parameters->count; i++) inferred[i] = libpq.paramtype(conn->result, i);
  for (int i = 0; i < parameters->count; i++) {
    if (!depends_on_type(parameters, i)) continue;
    Oid type = inferred[i];
    if (!find_base_type(conn, &type, err)) return false;
    bool is_json = type == OID_JSON || type == OID_JSONB;
    if (parameters->kinds[i] == VALUE_FLOAT) {
      parameters->types[i] = type == OID_NUMERIC || is_json ? inferred[i] : OID_FLOAT8;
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

void parameters_clear(struct parameters *parameters) {
  for (int i = 0; i < parameters->count; i++) g_free(parameters->values[i]);
  g_free(parameters->formats);
  g_free(parameters->sizes);
  g_free(parameters->values);
  g_free(parameters->types);
  g_free(parameters->kinds);
}

/* A decimal number's digits, without its exponent or the zeros at either end. */
static char *significant_digits(const char *number) {
  GString *digits = g_string_new(NULL);
  for (const char *at = number; *at != '\0' && *at != 'e'; at++) {
    if (g_ascii_isdigit(*at) && (*at != '0' || digits->len > 0)) g_string_append_c(digits, *at);
  }
  while (digits->len > 0 && digits->str[digits->len - 1] == '0') {
    g_string_truncate(digits, digits->len - 1);
  }
  return g_string_free(digits, false);
}

/* An integer or a numeric becomes a Lua number only if that number is written with the same digits,
 * as 19.99 is. Otherwise it stays text. */
static struct value exact_number(struct bytes text) {
  char *end;
  errno = 0;
  struct value integer = {VALUE_INTEGER, .integer = g_ascii_strtoll(text.data, &end, 10)};
  bool is_whole = errno == 0 && end[strspn(end, ".0")] == '\0';
  if (is_whole && *end == '\0') return integer;

  struct value real = {VALUE_FLOAT, .real = g_ascii_strtod(text.data, NULL)};
  char written[G_ASCII_DTOSTR_BUF_SIZE];
  write_float(real.real, written);
  g_autofree char *given = significant_digits(text.data);
  g_autofree char *kept = significant_digits(written);
  if (strcmp(given, kept) == 0) return real;
  return is_whole ? integer : (struct value){VALUE_TEXT, .bytes = text};
}

/* The server describes a column of a domain by the type beneath it. */
void result_add_text(struct result *result, const PGresult *rows, int row, int column) {
  struct bytes text = {libpq.getvalue(rows, row, column),
                       (size_t)libpq.getlength(rows, row, column)};
  Oid type = libpq.ftype(rows, column);
  if (libpq.getisnull(rows, row, column)) {
    result_add(result, (struct value){VALUE_NULL});
  } else if (type == OID_BOOL) {
    result_add(result, (struct value){VALUE_BOOLEAN, .integer = text.data[0] == 't'});
  } else if (type == OID_INT2 || type == OID_INT4 || type == OID_INT8 || type == OID_NUMERIC) {
    result_add(result, exact_number(text));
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
