#include "core/error_group.h"

#include "base/text.h"

#define WORD "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

static bool tells_errors_apart(const char *before) {
  return g_str_has_suffix(before, ".lua:") || g_str_has_suffix(before, "HTTP ") ||
         g_str_has_suffix(before, "status ");
}

void error_group_of(struct bytes message, char group[ERROR_GROUP_SIZE]) {
  char line[2 * ERROR_GROUP_SIZE];
  text_copy(line, sizeof line, message);
  line[strcspn(line, "\r\n")] = '\0';
  g_autoptr(GString) kept = g_string_sized_new(sizeof line);
  for (const char *at = line; *at != '\0';) {
    size_t size = MAX(strspn(at, WORD), 1);
    if (strcspn(at, "0123456789") < size && !tells_errors_apart(kept->str)) {
      g_string_append_c(kept, '#');
    } else {
      g_string_append_len(kept, at, (gssize)size);
    }
    at += size;
  }
  text_copy(group, ERROR_GROUP_SIZE, bytes_of(kept->len > 0 ? kept->str : "(no message)"));
}
