#include "base/text.h"

#include <assert.h>
#include <errno.h>
#include <stdint.h>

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

bool text_append_converted(GString *out, struct bytes text, const char *encoding) {
  GIConv converter = g_iconv_open("UTF-8", encoding);
  if ((intptr_t)converter == -1) return false;
  size_t unit = g_str_has_prefix(encoding, "UTF-16")   ? 2
                : g_str_has_prefix(encoding, "UTF-32") ? 4
                                                       : 1;
  char *in = (char *)text.data;
  /* The last round, with no input, gives any character that the converter has held back. */
  for (bool is_last = false; !is_last;) {
    is_last = text.size == 0;
    char chunk[4096], *end = chunk;
    size_t room = sizeof chunk;
    size_t result = g_iconv(converter, is_last ? NULL : &in, &text.size, &end, &room);
    bool is_invalid = result == (size_t)-1 && errno != E2BIG;
    g_string_append_len(out, chunk, end - chunk);
    if (is_invalid) {
      g_string_append_unichar(out, 0xFFFD);
      in += MIN(unit, text.size);
      text.size -= MIN(unit, text.size);
    }
  }
  g_iconv_close(converter);
  return true;
}

void text_copy(char *to, size_t capacity, struct bytes text) {
  assert(capacity > 0);
  g_autofree char *valid =
      text.size > 0 ? g_utf8_make_valid(text.data, (gssize)MIN(text.size, capacity + 4)) : NULL;
  g_strlcpy(to, valid != NULL ? valid : "", capacity);
  const char *end;
  g_utf8_validate(to, -1, &end); /* the cut may have split a character */
  to[end - to] = '\0';
}

bool text_has_stray_at(const char *url) {
  const char *authority = strstr(url, "://") + strlen("://");
  const char *at = strrchr(authority, '@');
  return at != NULL && at != authority + strcspn(authority, "@/?");
}
