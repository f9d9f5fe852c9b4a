/* A page is a header, its names as text values, and its cells. Each value is written as it is in
 * memory, followed by its bytes if it has any. */
#include "base/sql/spill.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

struct header {
  guint names;
  guint cells;
};

static bool explain(struct error *err) {
  return error_set(err, ERROR_INVALID, "cannot keep the rows in a temporary file in %s: %s",
                   g_get_tmp_dir(), g_strerror(errno));
}

static bool write_value(FILE *file, struct value value) {
  return fwrite(&value, sizeof value, 1, file) == 1 &&
         (!value_has_bytes(value) ||
          fwrite(value.bytes.data, 1, value.bytes.size, file) == value.bytes.size);
}

bool spill_write(struct spill *spill, const struct result *rows, struct error *err) {
  assert(!spill->is_reading);
  if (rows->values->len == 0) return true;
  if (spill->file == NULL) {
    g_autofree char *path = g_build_filename(g_get_tmp_dir(), "luajobs-rows-XXXXXX", NULL);
    int fd = g_mkstemp_full(path, O_RDWR | O_CLOEXEC, 0600);
    if (fd < 0) return explain(err);
    unlink(path);
    spill->file = fdopen(fd, "w+");
    if (spill->file == NULL) g_error("cannot open a temporary file: %s", g_strerror(errno));
  }
  struct header header = {rows->names->len, rows->values->len};
  bool ok = fwrite(&header, sizeof header, 1, spill->file) == 1;
  for (guint i = 0; ok && i < header.names; i++) {
    ok = write_value(spill->file,
                     (struct value){VALUE_TEXT, .bytes = bytes_of(rows->names->pdata[i])});
  }
  for (guint i = 0; ok && i < header.cells; i++) {
    ok = write_value(spill->file, g_array_index(rows->values, struct value, i));
  }
  return (ok && fflush(spill->file) == 0) || explain(err);
}

bool spill_read(struct spill *spill, struct result *rows, struct error *err) {
  result_empty(rows);
  if (spill->file == NULL) return true;
  if (!spill->is_reading && fseek(spill->file, 0, SEEK_SET) != 0) return explain(err);
  spill->is_reading = true;
  struct header header;
  if (fread(&header, sizeof header, 1, spill->file) != 1) return feof(spill->file) || explain(err);
  g_autoptr(GString) bytes = g_string_new(NULL);
  for (guint i = 0; i < header.names + header.cells; i++) {
    struct value value;
    if (fread(&value, sizeof value, 1, spill->file) != 1) return explain(err);
    if (value_has_bytes(value)) {
      value.bytes.data = g_string_set_size(bytes, value.bytes.size)->str;
      if (fread(bytes->str, 1, bytes->len, spill->file) != bytes->len) return explain(err);
    }
    if (i < header.names) {
      g_ptr_array_add(rows->names, g_strdup(bytes->str));
    } else {
      result_add(rows, value);
    }
  }
  return true;
}

void spill_clear(struct spill *spill) {
  if (spill->file != NULL) (void)fclose(spill->file);
  *spill = (struct spill){0};
}
