/* line.h: the fronts of many lines of parked items, read together so that they can be served.
 * Say how many items are wanted from each line, read them all, and then take them in turn. */
#pragma once

#include "store/lines.h"

typedef struct lines Lines;

struct lines *lines_new(void);
void lines_free(struct lines *lines);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Lines, lines_free)

/* Wants so many more of that line. The name is borrowed. */
void lines_want(struct lines *lines, struct bytes name, int64_t count);
/* An array of name_count, with each name once. */
const GArray *lines_wanted(const struct lines *lines);
/* Loads the items into a selection of its own, which the caller changes and saves. */
struct selection *lines_read(struct lines *lines, struct store *store);

/* The first item of a wanted line that is still parked and has not been passed, or NULL. */
struct item *lines_first(struct lines *lines, struct bytes name);
void lines_pass(struct lines *lines, struct bytes name);
/* Whether the line may go on behind the items that were read. */
bool lines_have_unread(const struct lines *lines, struct bytes name);
