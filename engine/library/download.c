#include "library/download.h"

#include <assert.h>

#include "library/inflater.h"

enum { MOST_CODINGS = 4 };

struct download {
  /* The bytes enter the last inflater. Each writes to the one before it, and the first to store. */
  struct inflater *inflaters[MOST_CODINGS];
  size_t inflater_count;
  struct draft *file;
  GString *memory;
  size_t size;
  size_t limit;
};

struct download *download_new(struct draft *file, size_t limit) {
  struct download *download = g_new(struct download, 1);
  *download = (struct download){.file = file, .memory = g_string_new(NULL), .limit = limit};
  return download;
}

bool download_check_size(const struct download *download, size_t size, struct error *err) {
  if (size <= download->limit) return true;
  return error_set(err, ERROR_OUTSIDE, "the body is over the limit of %zu bytes; raise max_size%s",
                   download->limit, download->file != NULL ? "" : " or use to_file");
}

static bool store(void *context, struct bytes bytes, struct error *err) {
  struct download *download = context;
  download->size += bytes.size;
  if (!download_check_size(download, download->size, err)) return false;
  if (download->file != NULL) return draft_write(download->file, bytes, err);
  g_string_append_len(download->memory, bytes.data, (gssize)bytes.size);
  return true;
}

static bool inflate_again(void *inflater, struct bytes bytes, struct error *err) {
  return inflater_write(inflater, bytes, err);
}

bool download_add_codings(struct download *download, const char *codings, struct error *err) {
  static const char *const supported[] = {"gzip", "x-gzip", "deflate", NULL};
  static const char *const unsupported[] = {"br", "zstd", "compress", "x-compress", NULL};
  assert(download->size == 0);
  g_autofree char *lower = g_ascii_strdown(codings, -1);
  g_auto(GStrv) names = g_strsplit_set(lower, ", \t", -1);
  for (char **name = names; *name != NULL; name++) {
    if (g_strv_contains(unsupported, *name)) {
      return error_set(err, ERROR_OUTSIDE,
                       "the body is compressed with %s, which was not asked for; "
                       "decompress = false keeps its bytes",
                       *name);
    }
    if (!g_strv_contains(supported, *name)) continue;
    size_t count = download->inflater_count;
    if (count == MOST_CODINGS) {
      return error_set(err, ERROR_OUTSIDE, "the body is compressed more than %d times",
                       MOST_CODINGS);
    }
    bool may_be_raw = g_str_equal(*name, "deflate");
    download->inflaters[download->inflater_count++] =
        count == 0 ? inflater_new(may_be_raw, store, download)
                   : inflater_new(may_be_raw, inflate_again, download->inflaters[count - 1]);
  }
  return true;
}

bool download_write(struct download *download, struct bytes bytes, struct error *err) {
  if (download->inflater_count == 0) return store(download, bytes, err);
  return inflater_write(download->inflaters[download->inflater_count - 1], bytes, err);
}

bool download_finish(struct download *download, struct error *err) {
  for (size_t i = 0; i < download->inflater_count; i++) {
    if (!inflater_finish(download->inflaters[i], err)) return false;
  }
  return download->file == NULL || draft_publish(download->file, err);
}

struct bytes download_body(const struct download *download) {
  return bytes_in_string(download->memory);
}

void download_free(struct download *download) {
  if (download == NULL) return;
  for (size_t i = 0; i < download->inflater_count; i++) inflater_free(download->inflaters[i]);
  g_string_free(download->memory, TRUE);
  g_free(download);
}
