/* download.h: the body of a response. It is decompressed as it arrives, checked against a limit,
 * and kept in memory or written to a file. */
#pragma once

#include "base/bytes.h"
#include "base/error.h"
#include "library/draft.h"

struct download;

/* The body goes to `file`, which is borrowed, or to memory if that is NULL. `limit` is the most
 * bytes that it may have once it is decompressed. */
struct download *download_new(struct draft *file, size_t limit);
/* Takes the value of a Content-Encoding header. Call it for each in order, before any write. As
 * browsers do, it ignores a word that names no compression, such as "utf-8". */
bool download_add_codings(struct download *download, const char *codings, struct error *err);
/* Fails if a body of that size would be over the limit. */
bool download_check_size(const struct download *download, size_t size, struct error *err);
bool download_write(struct download *download, struct bytes bytes, struct error *err);
/* Checks that a compressed body is whole, and then publishes the file if there is one. */
bool download_finish(struct download *download, struct error *err);
/* Returns what is in memory, which lasts as long as the download. */
struct bytes download_body(const struct download *download);
void download_free(struct download *download);
