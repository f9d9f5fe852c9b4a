/* values.h: small named values, such as those of jobs.state and the records of running engines.
 * Each user of them has a space of names to itself. */
#pragma once

#include "store/values.h"

/* Appends the value, and says whether there is one. */
bool value_get(struct store *store, const char *space, struct bytes name, GString *value);
/* A value with NULL data removes it. */
void value_set(struct store *store, const char *space, struct bytes name, struct bytes value);
/* Visits a space's values in the order of their names. `visit` must leave the store alone. */
void values_each(struct store *store, const char *space,
                 void (*visit)(void *context, struct bytes name, struct bytes value),
                 void *context);
/* Makes every engine poll the store, as it must after a change to a value that it obeys. */
void values_notify(struct store *store);
