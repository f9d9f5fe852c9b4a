#include "store/postgres/types.h"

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

bool parameters_fit(struct parameters *parameters, struct pgconn *conn, bool only_reads,
                    struct error *err) {
  parameters_describe(parameters, conn->result);
  for (Oid type; (type = parameters_unknown_type(parameters)) != 0;) {
    const PGresult *base =
        pgconn_ask(conn, SELECT_BASE_TYPE(":type"), ARGUMENTS(INT(type, type)), err);
    if (base == NULL) return false;
    parameters_set_base(parameters, type, (Oid)binary_value(base, 0, 0).integer);
  }
  return parameters_adapt(parameters, only_reads, err);
}
