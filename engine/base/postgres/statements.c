#include "base/postgres/statements.h"

#include "base/postgres/lexer.h"

#define MOST_PARAMETERS 65535

static void append_parameter(GString *out, const char **sql, size_t *highest) {
  if (**sql == '?') {
    g_string_append_c(out, *(*sql)++);
    return;
  }
  size_t number = *highest + 1;
  if (g_ascii_isdigit(**sql)) number = (size_t)g_ascii_strtoull(*sql, (char **)sql, 10);
  *highest = MAX(*highest, MIN(number, MOST_PARAMETERS + 1));
  g_string_append_printf(out, " $%zu ", number);
}

/* Appends one statement, without its semicolon. */
static void read_statement(const char **sql, GString *out, size_t *parameters) {
  /* A semicolon ends no statement inside parentheses or blocks. A block is a function's BEGIN
   * ATOMIC, or a CASE inside that. */
  int parentheses = 0;
  int blocks = 0;
  for (struct token token; (token = lexer_next(sql)).kind != TOKEN_END;) {
    if (token_is(token, ";") && parentheses <= 0 && blocks == 0) break;
    if (out->len == 0 && token.kind == TOKEN_SPACE) continue;
    const char *rest = *sql;
    parentheses += token_is(token, "(") - token_is(token, ")");
    if (blocks > 0) {
      blocks += token_is(token, "CASE") - token_is(token, "END");
    } else if (token_is(token, "BEGIN") && token_is(lexer_next_nonspace(&rest), "ATOMIC")) {
      blocks = 1;
    }
    if (token_is(token, "?")) {
      append_parameter(out, sql, parameters);
    } else {
      token_append(out, token);
    }
  }
}

GPtrArray *statements_split(const char *sql, size_t *parameters, struct error *err) {
  g_autoptr(GPtrArray) statements = g_ptr_array_new_with_free_func(g_free);
  *parameters = 0;
  while (*sql != '\0') {
    g_autoptr(GString) statement = g_string_new(NULL);
    read_statement(&sql, statement, parameters);
    if (statement->len > 0) g_ptr_array_add(statements, g_strdup(statement->str));
  }
  if (*parameters <= MOST_PARAMETERS) return g_steal_pointer(&statements);
  error_set(err, ERROR_INVALID, "a statement takes at most %d parameters", MOST_PARAMETERS);
  return NULL;
}

enum sql_effect statement_effect(const char *statement, GString *calls) {
  static const char *const reads[] = {"SELECT", "WITH",    "VALUES", "TABLE",
                                      "SHOW",   "EXPLAIN", "(",      NULL};
  static const char *const changes[] = {"INSERT", "UPDATE", "DELETE", "MERGE", NULL};
  struct token token = lexer_next_nonspace(&statement);
  if (!token_is_one_of(token, reads) && !token_is_one_of(token, changes)) return SQL_ANYTHING;
  enum sql_effect effect = SQL_READS;
  for (struct token next; token.kind != TOKEN_END; token = next) {
    next = lexer_next_nonspace(&statement);
    /* A read can change rows in its WITH clause, and lock them with FOR UPDATE or FOR SHARE. */
    if (token_is_one_of(token, changes) || (token_is(token, "FOR") && token_is(next, "SHARE"))) {
      effect = SQL_CHANGES_ROWS;
    }
    if (!token_is(next, "(")) continue;
    if (token.kind == TOKEN_WORD) {
      g_autofree char *name = g_ascii_strdown(token.text.data, (gssize)token.text.size);
      g_string_append_printf(calls, "%s\n", name);
    } else if (token.kind == TOKEN_QUOTED_NAME) {
      g_string_append_printf(calls, "%.*s\n", (int)token.text.size - 2, token.text.data + 1);
    }
  }
  return effect;
}
