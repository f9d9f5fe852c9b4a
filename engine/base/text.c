#include "base/text.h"

static bool is_plain(char c) {
  return c >= ' ' && c <= '~' && c != '"' && c != '\\';
}

/* Bidirectional overrides reorder what a terminal shows, so they count as controls. */
static bool is_control(gunichar c) {
  return g_unichar_iscntrl(c) || (c >= 0x2028 && c <= 0x202E) || (c >= 0x2066 && c <= 0x2069);
}

/* Appends the character at `at`, and returns its size. */
static size_t append_special(GString *out, const char *at, size_t left, bool json) {
  gunichar c = *at == '\0' ? 0 : g_utf8_get_char_validated(at, (gssize)MIN(left, 4));
  if (c > 0x10FFFF) {
    g_string_append_printf(out, json ? "\\\\x%02X" : "\\x%02X", (unsigned char)*at);
    return 1;
  }
  if (c == '\n' || c == '\r' || c == '\t') {
    g_string_append(out, c == '\n' ? "\\n" : c == '\r' ? "\\r" : "\\t");
  } else if (is_control(c)) {
    g_string_append_printf(out, "\\u%04x", c);
  } else {
    if (json && (c == '"' || c == '\\')) g_string_append_c(out, '\\');
    g_string_append_unichar(out, c);
  }
  return (size_t)g_unichar_to_utf8(c, NULL);
}

static void append(GString *out, struct bytes text, bool json) {
  for (size_t at = 0; at < text.size;) {
    size_t start = at;
    while (at < text.size && is_plain(text.data[at])) at++;
    g_string_append_len(out, text.data + start, (gssize)(at - start));
    if (at < text.size) at += append_special(out, text.data + at, text.size - at, json);
  }
}

void text_append_json(GString *out, struct bytes text) {
  g_string_append_c(out, '"');
  append(out, text, true);
  g_string_append_c(out, '"');
}

void text_append_visible(GString *out, struct bytes text) {
  append(out, text, false);
}

void text_copy(char *to, size_t capacity, struct bytes text) {
  g_autofree char *valid =
      text.size > 0 ? g_utf8_make_valid(text.data, (gssize)MIN(text.size, capacity + 4)) : NULL;
  g_strlcpy(to, valid != NULL ? valid : "", capacity);
  const char *end;
  g_utf8_validate(to, -1, &end); /* the cut may have split a character */
  to[end - to] = '\0';
}
