/* values.h: small named values, in separate spaces. */
#pragma once

#include <glib.h>

#include "store/store.h"

/* The space of jobs.state, which is the only one that jobs read in their sessions. */
#define STATE_SPACE "state"

/* Appends the value, if there is one. */
bool store_get_value(struct store *store, const char *space, struct bytes name, GString *value);
/* A value with NULL data removes it. */
void store_set_value(struct store *store, const char *space, struct bytes name, struct bytes value);
/* In name order. `visit` must leave the store alone. */
void store_each_value(struct store *store, const char *space,
                      void (*visit)(void *context, struct bytes name, struct bytes value),
                      void *context);
