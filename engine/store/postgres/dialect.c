#include "store/postgres/dialect.h"

#include "store/postgres/lexer.h"

#define PREFIX "luajobs_"
#define UNION " UNION ALL "
#define MOST_PARAMETERS 65535

static void append(GString *out, struct token token) {
  g_string_append_len(out, token.text.data, (gssize)token.text.size);
}

static struct token next_nonspace(const char **sql) {
  struct token token;
  do token = lexer_next(sql);
  while (token.kind == TOKEN_SPACE);
  return token;
}

static bool has_prefix(struct token token) {
  size_t skip = token.kind == TOKEN_QUOTED_NAME;
  return (token.kind == TOKEN_WORD || skip) &&
         g_ascii_strncasecmp(token.text.data + skip, PREFIX, strlen(PREFIX)) == 0;
}

static void append_position(GString *out, struct token name, const struct argument *arguments) {
  int position = 0;
  while (!bytes_equal(bytes_of(arguments[position].name + 1), name.text)) position++;
  g_string_append_printf(out, "$%d", position + 1);
}

/* PostgreSQL's name for a type of SQLite's. Only upper case counts, so a column may be `text`. */
static const char *type_of(struct token token) {
  static const char *const types[][2] = {{"INTEGER", "bigint"},
                                         {"REAL", "double precision"},
                                         {"BLOB", "bytea"},
                                         {"TEXT", "text COLLATE \"C\""}};
  for (size_t i = 0; i < G_N_ELEMENTS(types); i++) {
    if (bytes_equal(token.text, bytes_of(types[i][0]))) return types[i][1];
  }
  return NULL;
}

/* SQLite merges the parts of an ordered union as they come off their indexes. PostgreSQL sorts all
 * of their rows unless each part has the order itself, which SQLite does not allow. */
static char *order_each_part(const char *sql) {
  const char *order = g_strrstr(sql, " ORDER BY ");
  bool orders_all = order != NULL && strchr(order, ')') == NULL; /* It is not a subquery's. */
  if (!orders_all || strstr(sql, UNION) == NULL) return g_strdup(sql);
  g_autofree char *body = g_strndup(sql, (size_t)(order - sql));
  g_auto(GStrv) parts = g_strsplit(body, UNION, -1);
  GString *out = g_string_new(NULL);
  for (size_t i = 0; parts[i] != NULL; i++) {
    g_string_append_printf(out, "%s(%s%s)", i > 0 ? UNION : "", parts[i], order);
  }
  return g_string_free(g_string_append(out, order), false);
}

/* Rewrites what follows json_each, which is one argument: a JSON list of ids. */
static void append_id_list(GString *out, const char **sql, const struct argument *arguments) {
  *sql += strlen("(:");
  g_string_append(out, "unnest(translate(");
  append_position(out, lexer_next(sql), arguments);
  g_string_append(out, ", '[]', '{}')::bigint[]) AS value");
  *sql += strlen(")");
}

char *dialect_of_engine(const char *sql, const struct argument *arguments) {
  g_autoptr(GString) out = g_string_new(NULL);
  struct token previous = {0};
  int depth = 0;
  int array_depth = -1;
  for (struct token token; (token = lexer_next(&sql)).kind != TOKEN_END;) {
    depth += token_is(token, "(") - token_is(token, ")");
    if (token_is(token, "IN") && g_str_has_prefix(sql, " (SELECT")) {
      /* As a join, it might be planned to scan a table that was small at the time. */
      g_string_append(out, "= ANY (ARRAY");
      array_depth = depth;
    } else if (token_is(token, ")") && depth == array_depth) {
      g_string_append(out, "))");
      array_depth = -1;
    } else if (token_is(token, "json_each")) {
      append_id_list(out, &sql, arguments);
    } else if (token_is(token, "WITHOUT") ||
               (token_is(token, "OR") && token_is(previous, "UPDATE"))) {
      next_nonspace(&sql); /* This drops WITHOUT ROWID, and the OR FAIL of an UPDATE. */
    } else if (token_is(token, "INDEXED")) { /* This drops INDEXED BY and its name. */
      next_nonspace(&sql);
      next_nonspace(&sql);
    } else if (token_is(token, ":") && g_ascii_isalpha(*sql) && !token_is(previous, ":")) {
      append_position(out, lexer_next(&sql), arguments);
    } else if (has_prefix(token)) {
      if (!token_is(previous, "INDEX")) g_string_append(out, "luajobs.");
      append(out, token);
    } else if (type_of(token) != NULL) {
      g_string_append(out, type_of(token));
    } else {
      append(out, token);
    }
    if (token.kind != TOKEN_SPACE) previous = token;
  }
  return order_each_part(out->str);
}

static bool is_one_of(struct token token, const char *const *words) {
  while (*words != NULL && !token_is(token, *words)) words++;
  return *words != NULL;
}

/* Says why a statement that starts with this verb is refused, or returns NULL. */
static const char *refusal_of_verb(struct token verb, const char *rest) {
  static const char *const transactions[] = {"BEGIN", "START",     "COMMIT",  "END",     "ROLLBACK",
                                             "ABORT", "SAVEPOINT", "RELEASE", "PREPARE", NULL};
  static const char *const connections[] = {"SET",    "RESET",    "DISCARD", "DEALLOCATE",
                                            "LISTEN", "UNLISTEN", "COPY",    NULL};
  static const char *const modes[] = {"SESSION", "TRANSACTION", NULL};
  if (token_is(verb, "SET") && token_is(next_nonspace(&rest), "LOCAL") &&
      !is_one_of(next_nonspace(&rest), modes)) {
    return NULL;
  }
  if (is_one_of(verb, transactions)) {
    return "transactions are the engine's; use jobs.transaction or jobs.commit";
  }
  return is_one_of(verb, connections)
             ? "the store's connections and their settings are the engine's"
             : NULL;
}

/* Of the engine's schema, only its function for pushing is for everyone. */
static bool is_engine_name(struct token token, const char *rest) {
  if (!token_is(token, "luajobs") && !token_is(token, "\"luajobs\"")) return has_prefix(token);
  return token_is(next_nonspace(&rest), ".") && !token_is(next_nonspace(&rest), "push");
}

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

/* Appends one statement, without its semicolon. Returns why it is refused, or NULL. */
static const char *read_statement(const char **sql, GString *out, size_t *parameters) {
  /* A semicolon ends no statement inside parentheses or blocks. A block is a function's BEGIN
   * ATOMIC, or a CASE inside that. */
  int parentheses = 0;
  int blocks = 0;
  for (struct token token; (token = lexer_next(sql)).kind != TOKEN_END;) {
    if (token_is(token, ";") && parentheses <= 0 && blocks == 0) break;
    if (out->len == 0 && token.kind == TOKEN_SPACE) continue;
    const char *refusal = out->len == 0 ? refusal_of_verb(token, *sql) : NULL;
    if (refusal != NULL) return refusal;
    if (is_engine_name(token, *sql)) {
      return "tables named luajobs_* or luajobs.* are the engine's own";
    }
    const char *rest = *sql;
    parentheses += token_is(token, "(") - token_is(token, ")");
    if (blocks > 0) {
      blocks += token_is(token, "CASE") - token_is(token, "END");
    } else if (token_is(token, "BEGIN") && token_is(next_nonspace(&rest), "ATOMIC")) {
      blocks = 1;
    }
    if (token_is(token, "?")) {
      append_parameter(out, sql, parameters);
    } else {
      append(out, token);
    }
  }
  return *parameters > MOST_PARAMETERS ? "a statement takes at most 65535 parameters" : NULL;
}

GPtrArray *dialect_of_user(const char *sql, size_t *parameters, struct error *err) {
  g_autoptr(GPtrArray) statements = g_ptr_array_new_with_free_func(g_free);
  *parameters = 0;
  while (*sql != '\0') {
    g_autoptr(GString) statement = g_string_new(NULL);
    const char *refusal = read_statement(&sql, statement, parameters);
    if (refusal != NULL) {
      error_set(err, ERROR_INVALID, "%s", refusal);
      return NULL;
    }
    if (statement->len > 0) g_ptr_array_add(statements, g_strdup(statement->str));
  }
  return g_steal_pointer(&statements);
}

enum sql_effect dialect_effect(const char *statement, GString *calls) {
  static const char *const reads[] = {"SELECT", "WITH",    "VALUES", "TABLE",
                                      "SHOW",   "EXPLAIN", "(",      NULL};
  static const char *const changes[] = {"INSERT", "UPDATE", "DELETE", "MERGE", NULL};
  struct token token = next_nonspace(&statement);
  if (!is_one_of(token, reads) && !is_one_of(token, changes)) return SQL_ANYTHING;
  enum sql_effect effect = SQL_READS;
  for (struct token next; token.kind != TOKEN_END; token = next) {
    next = next_nonspace(&statement);
    /* A read can change rows in its WITH clause, and lock them with FOR UPDATE or FOR SHARE. */
    if (is_one_of(token, changes) || (token_is(token, "FOR") && token_is(next, "SHARE"))) {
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
