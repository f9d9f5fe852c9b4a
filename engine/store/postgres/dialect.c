#include "store/postgres/dialect.h"

#include "store/postgres/lexer.h"

#define PREFIX "luajobs_"
#define UNION " UNION ALL "
#define MOST_PARAMETERS 65535

static void append(GString *out, struct token token) {
  g_string_append_len(out, token.text.data, (gssize)token.text.size);
}

static struct token next_solid(const char **sql) {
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

/* Upper case only, so that a column may be called `text`. */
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
  bool orders_all = order != NULL && strchr(order, ')') == NULL; /* and not a subquery */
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
    } else if (token_is(token, "WITHOUT") /* ROWID */ ||
               (token_is(token, "OR") && token_is(previous, "UPDATE")) /* FAIL */) {
      next_solid(&sql);
    } else if (token_is(token, "INDEXED")) { /* BY name */
      next_solid(&sql);
      next_solid(&sql);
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

static const char *refusal_of_verb(struct token verb) {
  static const char *const transactions[] = {"BEGIN", "START",     "COMMIT",  "END",     "ROLLBACK",
                                             "ABORT", "SAVEPOINT", "RELEASE", "PREPARE", NULL};
  static const char *const connections[] = {"SET",    "RESET",    "DISCARD", "DEALLOCATE",
                                            "LISTEN", "UNLISTEN", "COPY",    NULL};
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
  return token_is(next_solid(&rest), ".") && !token_is(next_solid(&rest), "push");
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

/* What is open, in which a semicolon ends no statement. */
struct nesting {
  int parentheses;
  int blocks; /* a function's BEGIN ATOMIC, and each CASE inside that */
};

static void follow_nesting(struct nesting *nesting, struct token token, const char *rest) {
  nesting->parentheses += token_is(token, "(") - token_is(token, ")");
  if (nesting->blocks > 0) {
    nesting->blocks += token_is(token, "CASE") - token_is(token, "END");
  } else if (token_is(token, "BEGIN") && token_is(next_solid(&rest), "ATOMIC")) {
    nesting->blocks = 1;
  }
}

/* Appends one statement, without its semicolon. Returns why not, or NULL. */
static const char *read_statement(const char **sql, GString *out, size_t *parameters) {
  struct nesting nesting = {0};
  for (struct token token; (token = lexer_next(sql)).kind != TOKEN_END;) {
    if (token_is(token, ";") && nesting.parentheses <= 0 && nesting.blocks == 0) break;
    if (out->len == 0 && token.kind == TOKEN_SPACE) continue;
    if (out->len == 0 && refusal_of_verb(token) != NULL) return refusal_of_verb(token);
    if (is_engine_name(token, *sql))
      return "tables named luajobs_* or luajobs.* are the engine's own";
    follow_nesting(&nesting, token, *sql);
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
