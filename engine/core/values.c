#include "core/values.h"

bool value_get(struct store *store, const char *space, struct bytes name, GString *value) {
  return store_get_value(store, space, name, value);
}

void value_set(struct store *store, const char *space, struct bytes name, struct bytes value) {
  store_set_value(store, space, name, value);
}

void values_each(struct store *store, const char *space,
                 void (*visit)(void *context, struct bytes name, struct bytes value),
                 void *context) {
  store_each_value(store, space, visit, context);
}

void values_notify(struct store *store) {
  store_raise_epoch(store);
}
