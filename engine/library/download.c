#include "library/download.h"

#include <assert.h>

#include "library/inflater.h"

enum { MOST_CODINGS = 4 };
/* Nothing else runs in this process during a write, not even a timeout. libcurl gives it 16 KiB at
 * most, which one compression expands to 17 MB at most. Several could expand it to terabytes. */
enum { MOST_BYTES_A_WRITE = 64 << 20 };

/* One compression, which passes what it has decompressed to the layer before it. */
struct layer {
  struct download *download;
  struct inflater *inflater;
};

struct download {
  struct layer layers[MOST_CODINGS]; /* The bytes enter the last, and the first stores them. */
  size_t layer_count;
  size_t expanded; /* The layers have put out so many bytes during this write. */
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

static bool store(struct download *download, struct bytes bytes, struct error *err) {
  download->size += bytes.size;
  if (!download_check_size(download, download->size, err)) return false;
  if (download->file != NULL) return draft_write(download->file, bytes, err);
  g_string_append_len(download->memory, bytes.data, (gssize)bytes.size);
  return true;
}

static bool pass_on(void *context, struct bytes bytes, struct error *err) {
  const struct layer *layer = context;
  struct download *download = layer->download;
  download->expanded += bytes.size;
  if (download->expanded > MOST_BYTES_A_WRITE) {
    return error_set(err, ERROR_OUTSIDE,
                     "the body is compressed several times, and expands too much; "
                     "decompress = false keeps its bytes");
  }
  if (layer == download->layers) return store(download, bytes, err);
  return inflater_write(layer[-1].inflater, bytes, err);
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
    if (download->layer_count == MOST_CODINGS) {
      return error_set(err, ERROR_OUTSIDE, "the body is compressed more than %d times",
                       MOST_CODINGS);
    }
    struct layer *layer = &download->layers[download->layer_count++];
    *layer = (struct layer){download, inflater_new(g_str_equal(*name, "deflate"), pass_on, layer)};
  }
  return true;
}

bool download_write(struct download *download, struct bytes bytes, struct error *err) {
  if (download->layer_count == 0) return store(download, bytes, err);
  download->expanded = 0;
  return inflater_write(download->layers[download->layer_count - 1].inflater, bytes, err);
}

bool download_finish(struct download *download, struct error *err) {
  for (size_t i = 0; i < download->layer_count; i++) {
    if (!inflater_finish(download->layers[i].inflater, err)) return false;
  }
  return download->file == NULL || draft_publish(download->file, err);
}

struct bytes download_body(const struct download *download) {
  return bytes_in_string(download->memory);
}

void download_free(struct download *download) {
  if (download == NULL) return;
  for (size_t i = 0; i < download->layer_count; i++) inflater_free(download->layers[i].inflater);
  g_string_free(download->memory, TRUE);
  g_free(download);
}
