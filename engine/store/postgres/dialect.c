#include "store/postgres/dialect.h"

#include "base/postgres/lexer.h"

#define PREFIX "luajobs_"
#define UNION " UNION ALL "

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

/* The given rows are the last argument, and are sent as one array for each column. */
static void append_given_rows(GString *out, const char **sql, const struct argument *arguments) {
  *sql += strlen("(:given)");
  size_t position = 0;
  while (arguments[position].value.type != VALUE_GIVEN) position++;
  const struct given *given = arguments[position].value.given;
  g_string_append(out, "unnest(");
  for (size_t i = 0; i < given->columns; i++) {
    g_string_append_printf(out, "%s$%zu", i > 0 ? ", " : "", position + i + 1);
  }
  g_string_append(out, ") AS given (");
  for (size_t i = 0; i < given->columns; i++)
    g_string_append_printf(out, "%sc%zu", i > 0 ? ", " : "", i);
  g_string_append_c(out, ')');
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
    } else if (token_is(token, "luajobs_given")) {
      append_given_rows(out, &sql, arguments);
    } else if (token_is(token, "WITHOUT") ||
               (token_is(token, "OR") &&
                (token_is(previous, "UPDATE") || token_is(previous, "INSERT")))) {
      lexer_next_nonspace(&sql);             /* This drops WITHOUT ROWID, and OR FAIL. */
    } else if (token_is(token, "INDEXED")) { /* This drops INDEXED BY and its name. */
      lexer_next_nonspace(&sql);
      lexer_next_nonspace(&sql);
    } else if (token_is(token, ":") && g_ascii_isalpha(*sql) && !token_is(previous, ":")) {
      append_position(out, lexer_next(&sql), arguments);
    } else if (has_prefix(token)) {
      if (!token_is(previous, "INDEX")) g_string_append(out, "luajobs.");
      token_append(out, token);
    } else if (type_of(token) != NULL) {
      g_string_append(out, type_of(token));
    } else {
      token_append(out, token);
    }
    if (token.kind != TOKEN_SPACE) previous = token;
  }
  return order_each_part(out->str);
}

/* Says why a statement that starts with this verb is refused, or returns NULL. */
static const char *refusal_of_verb(struct token verb, const char *rest) {
  static const char *const transactions[] = {"BEGIN", "START",     "COMMIT",  "END",     "ROLLBACK",
                                             "ABORT", "SAVEPOINT", "RELEASE", "PREPARE", NULL};
  static const char *const connections[] = {"SET",    "RESET",    "DISCARD", "DEALLOCATE",
                                            "LISTEN", "UNLISTEN", "COPY",    NULL};
  static const char *const modes[] = {"SESSION", "TRANSACTION", NULL};
  if (token_is(verb, "SET") && token_is(lexer_next_nonspace(&rest), "LOCAL") &&
      !token_is_one_of(lexer_next_nonspace(&rest), modes)) {
    return NULL;
  }
  if (token_is_one_of(verb, transactions)) {
    return "transactions are the engine's; use jobs.transaction or jobs.commit";
  }
  return token_is_one_of(verb, connections)
             ? "the store's connections and their settings are the engine's"
             : NULL;
}

/* Of the engine's schema, only its functions are for everyone. */
static bool is_engine_name(struct token token, const char *rest) {
  if (!token_is(token, "luajobs") && !token_is(token, "\"luajobs\"")) return has_prefix(token);
  static const char *const functions[] = {"push", "signal", NULL};
  return token_is(lexer_next_nonspace(&rest), ".") &&
         !token_is_one_of(lexer_next_nonspace(&rest), functions);
}

static const char *refusal_of(const char *statement) {
  const char *rest = statement;
  struct token verb = lexer_next(&rest);
  const char *refusal = refusal_of_verb(verb, rest);
  if (refusal != NULL) return refusal;
  for (struct token token; (token = lexer_next(&statement)).kind != TOKEN_END;) {
    if (is_engine_name(token, statement)) {
      return "tables named luajobs_* or luajobs.* are the engine's own";
    }
  }
  return NULL;
}

GPtrArray *dialect_of_user(const char *sql, size_t *parameters, struct error *err) {
  g_autoptr(GPtrArray) statements = statements_split(sql, parameters, err);
  for (guint i = 0; statements != NULL && i < statements->len; i++) {
    const char *refusal = refusal_of(statements->pdata[i]);
    if (refusal != NULL) {
      error_set(err, ERROR_INVALID, "%s", refusal);
      return NULL;
    }
  }
  return g_steal_pointer(&statements);
}
