/* lexer.h: splits PostgreSQL's SQL into just enough tokens to find parameters, names and the ends
 * of statements, without being misled by strings and comments. */
#pragma once

#include "base/bytes.h"

enum token_kind {
  TOKEN_END,
  TOKEN_SPACE, /* A comment counts as space. */
  TOKEN_WORD,
  TOKEN_QUOTED_NAME,
  TOKEN_STRING,
  TOKEN_OTHER, /* This is any other single character. */
};

struct token {
  enum token_kind kind;
  struct bytes text;
};

/* Takes the first token off *sql. A string that is never closed reaches to the end. */
struct token lexer_next(const char **sql);
struct token lexer_next_nonspace(const char **sql);
/* Compares without regard to case. */
bool token_is(struct token token, const char *word);
/* The list ends with NULL. */
bool token_is_one_of(struct token token, const char *const *words);
void token_append(GString *out, struct token token);
