/* inflater.h: undoes a response's gzip or deflate coding as the body arrives.
 *
 * libcurl can do that too, but version 7.88 takes a stream that breaks off for a whole one, and
 * refuses a gzip body of several members. */
#pragma once

#include "base/bytes.h"
#include "base/error.h"

struct inflater;

/* Receives the decompressed bytes. Returning false ends the inflater's work with that error. */
typedef bool inflater_output(void *context, struct bytes bytes, struct error *err);

/* Reads the gzip and zlib formats. With `may_be_raw` it also reads deflate data with no header,
 * which is what some servers send as "deflate". */
struct inflater *inflater_new(bool may_be_raw, inflater_output *output, void *context);
/* Takes the next compressed bytes. As browsers do, it ignores stray bytes after the stream. */
bool inflater_write(struct inflater *inflater, struct bytes bytes, struct error *err);
/* Call it after the last bytes. It fails if the stream has not reached its end. */
bool inflater_finish(const struct inflater *inflater, struct error *err);
void inflater_free(struct inflater *inflater);
