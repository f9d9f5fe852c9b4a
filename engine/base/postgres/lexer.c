#include "base/postgres/lexer.h"

static bool starts_word(char c) {
  return g_ascii_isalpha(c) || c == '_' || (c & 0x80) != 0;
}

static const char *skip_word(const char *at, bool with_dollars) {
  while (starts_word(*at) || g_ascii_isdigit(*at) || (with_dollars && *at == '$')) at++;
  return at;
}

static const char *skip_quoted(const char *at, bool has_escapes) {
  char quote = *at++;
  for (; *at != '\0'; at++) {
    if ((has_escapes && *at == '\\' && at[1] != '\0') || (*at == quote && at[1] == quote)) {
      at++;
    } else if (*at == quote) {
      return at + 1;
    }
  }
  return at;
}

/* Block comments nest. */
static const char *skip_comment(const char *at) {
  int depth = 0;
  do {
    int change = (at[0] == '/' && at[1] == '*') - (at[0] == '*' && at[1] == '/');
    depth += change;
    at += change != 0 ? 2 : 1;
  } while (depth > 0 && *at != '\0');
  return at;
}

/* Skips $tag$ ... $tag$. Returns NULL if this dollar starts no such string. */
static const char *skip_dollar_quoted(const char *at) {
  const char *tag_end = starts_word(at[1]) ? skip_word(at + 1, false) : at + 1;
  if (*tag_end != '$') return NULL;
  g_autofree char *tag = g_strndup(at, (size_t)(tag_end + 1 - at));
  const char *closing = strstr(tag_end + 1, tag);
  return closing != NULL ? closing + strlen(tag) : at + strlen(at);
}

static const char *skip_token(const char *at, enum token_kind *kind) {
  *kind = TOKEN_SPACE;
  if (g_ascii_isspace(*at)) return at + strspn(at, " \t\n\r\f\v");
  if (at[0] == '-' && at[1] == '-') return at + strcspn(at, "\n\r");
  if (at[0] == '/' && at[1] == '*') return skip_comment(at);
  *kind = TOKEN_STRING;
  if (*at == '\'') return skip_quoted(at, false);
  if ((*at == 'E' || *at == 'e') && at[1] == '\'') return skip_quoted(at + 1, true);
  const char *end = *at == '$' ? skip_dollar_quoted(at) : NULL;
  if (end != NULL) return end;
  *kind = *at == '"' ? TOKEN_QUOTED_NAME : starts_word(*at) ? TOKEN_WORD : TOKEN_OTHER;
  return *at == '"' ? skip_quoted(at, false) : starts_word(*at) ? skip_word(at, true) : at + 1;
}

struct token lexer_next(const char **sql) {
  struct token token = {TOKEN_END, {*sql, 0}};
  if (**sql == '\0') return token;
  *sql = skip_token(*sql, &token.kind);
  token.text.size = (size_t)(*sql - token.text.data);
  return token;
}

bool token_is(struct token token, const char *word) {
  return token.text.size == strlen(word) &&
         g_ascii_strncasecmp(token.text.data, word, token.text.size) == 0;
}

struct token lexer_next_nonspace(const char **sql) {
  struct token token;
  do token = lexer_next(sql);
  while (token.kind == TOKEN_SPACE);
  return token;
}

bool token_is_one_of(struct token token, const char *const *words) {
  while (*words != NULL && !token_is(token, *words)) words++;
  return *words != NULL;
}

void token_append(GString *out, struct token token) {
  g_string_append_len(out, token.text.data, (gssize)token.text.size);
}
