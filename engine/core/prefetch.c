/* prefetch.c: the buffer that holds claimed items until their jobs start. See claim.h. */
#include "core/claim.h"

/* A buffer that grew past this for one huge payload is not kept. */
#define LARGE_BUFFER ((size_t)8 << 20)

void prefetch_init(struct prefetch *prefetch) {
  prefetch->items = g_array_new(false, false, sizeof(struct claimed_item));
  prefetch->payloads = g_string_new(NULL);
}

void prefetch_empty(struct prefetch *prefetch) {
  if (prefetch->payloads->allocated_len > LARGE_BUFFER) {
    prefetch_destroy(prefetch);
    prefetch_init(prefetch);
  }
  g_array_set_size(prefetch->items, 0);
  g_string_truncate(prefetch->payloads, 0);
}

void prefetch_destroy(struct prefetch *prefetch) {
  if (prefetch->items == NULL) return;
  g_string_free(prefetch->payloads, true);
  g_clear_pointer(&prefetch->items, g_array_unref);
}

void prefetch_copy(struct prefetch *to, const struct prefetch *from, size_t first, size_t count) {
  const struct claimed_item *last = PREFETCHED(from, first + count - 1);
  size_t start = PREFETCHED(from, first)->offset;
  size_t stop = last->offset + last->size + last->key_size;
  g_string_append_len(to->payloads, from->payloads->str + start, (gssize)(stop - start));
  g_array_append_vals(to->items, PREFETCHED(from, first), (guint)count);
  for (size_t i = 0; i < count; i++) PREFETCHED(to, i)->offset -= start;
}

void prefetch_add(struct prefetch *prefetch, const struct item *item) {
  struct claimed_item claimed = {
      .id = item->id,
      .created_us = item->created_us,
      .ready_us = item->changed_us,
      .attempts = item->attempts,
      .crashes = item->crashes,
      .batch = item->batch,
      .stage = item->stage,
      .flags = item->flags,
      .offset = prefetch->payloads->len,
      .size = item->payload.size,
      .key_size = item->key.size,
  };
  g_array_append_val(prefetch->items, claimed);
  if (claimed.size > 0)
    g_string_append_len(prefetch->payloads, item->payload.data, (gssize)claimed.size);
  if (claimed.key_size > 0)
    g_string_append_len(prefetch->payloads, item->key.data, (gssize)claimed.key_size);
}

struct bytes prefetch_payload(const struct prefetch *prefetch, const struct claimed_item *item) {
  return (struct bytes){prefetch->payloads->str + item->offset, item->size};
}

struct bytes prefetch_key(const struct prefetch *prefetch, const struct claimed_item *item) {
  return bytes_or_none(prefetch->payloads->str + item->offset + item->size, item->key_size);
}
