#include "io/header.h"

#include <glib.h>

bool header_is_token(const char *text) {
  for (const char *at = text; *at != '\0'; at++) {
    if (!g_ascii_isalnum(*at) && strchr("!#$%&'*+-.^_`|~", *at) == NULL) return false;
  }
  return *text != '\0';
}

bool headers_check(const struct header *headers, size_t count, struct error *err) {
  for (size_t i = 0; i < count; i++) {
    const char *name = headers[i].name;
    if (!header_is_token(name)) {
      g_autofree char *shown = g_strescape(name, NULL);
      return error_set(err, ERROR_INVALID, "\"%s\" is not a valid header name", shown);
    }
    if (g_ascii_strcasecmp(name, "Content-Length") == 0 ||
        g_ascii_strcasecmp(name, "Transfer-Encoding") == 0) {
      return error_set(err, ERROR_INVALID, "the header \"%s\" is set from the body; leave it out",
                       name);
    }
    for (const char *at = headers[i].value; *at != '\0'; at++) {
      if (g_ascii_iscntrl(*at) && *at != '\t') {
        return error_set(err, ERROR_INVALID,
                         "the header \"%s\" holds a line break or another control character", name);
      }
    }
  }
  return true;
}
