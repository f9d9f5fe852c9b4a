#include "base/sql/value.h"

#include <errno.h>
#include <math.h>

bool value_write_float(double real, char text[G_ASCII_DTOSTR_BUF_SIZE]) {
  static const char *const formats[] = {"%.15g", "%.16g", "%.17g"};
  size_t i = 0;
  do g_ascii_formatd(text, G_ASCII_DTOSTR_BUF_SIZE, formats[i++], real);
  while (i < G_N_ELEMENTS(formats) && !isnan(real) && g_ascii_strtod(text, NULL) != real);
  return i == 1;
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

struct value value_of_decimal(struct bytes text) {
  char *end;
  errno = 0;
  struct value integer = {VALUE_INTEGER, .integer = g_ascii_strtoll(text.data, &end, 10)};
  bool is_whole = errno == 0 && end[strspn(end, ".0")] == '\0';
  if (is_whole && *end == '\0') return integer;

  struct value real = {VALUE_FLOAT, .real = g_ascii_strtod(text.data, NULL)};
  char written[G_ASCII_DTOSTR_BUF_SIZE];
  value_write_float(real.real, written);
  g_autofree char *given = significant_digits(text.data);
  g_autofree char *kept = significant_digits(written);
  if (strcmp(given, kept) == 0) return real;
  return is_whole ? integer : (struct value){VALUE_TEXT, .bytes = text};
}

bool values_check_count(size_t expected, size_t given, bool is_script, struct error *err) {
  if (is_script && expected + given > 0) {
    return error_set(err, ERROR_INVALID, "SQL with parameters must be one statement");
  }
  return given == expected ||
         error_set(err, ERROR_INVALID, "the statement has %zu parameter%s, and was given %zu",
                   expected, expected == 1 ? "" : "s", given);
}
