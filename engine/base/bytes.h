/* bytes.h: a borrowed run of bytes, which may hold zeros. NULL data means "none". */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stddef.h>
#include <string.h>

struct bytes {
  const char *data;
  size_t size;
};

static inline struct bytes bytes_of(const char *text) {
  return (struct bytes){text, text != NULL ? strlen(text) : 0};
}

static inline struct bytes bytes_or_none(const char *data, size_t size) {
  return (struct bytes){size > 0 ? data : NULL, size};
}

static inline bool bytes_equal(struct bytes a, struct bytes b) {
  if (a.data == NULL || b.data == NULL) return a.data == b.data;
  return a.size == b.size && memcmp(a.data, b.data, a.size) == 0;
}

static inline struct bytes bytes_in(GBytes *held) {
  if (held == NULL) return (struct bytes){0};
  gsize size;
  const char *data = g_bytes_get_data(held, &size);
  return (struct bytes){data != NULL ? data : "", size};
}

static inline struct bytes bytes_in_string(const GString *string) {
  return (struct bytes){string->str, string->len};
}

/* Takes `size` bytes off the front of `rest`, or all that it has if that is less. */
static inline struct bytes bytes_take(struct bytes *rest, size_t size) {
  struct bytes front = {rest->data, MIN(size, rest->size)};
  if (front.size > 0) *rest = (struct bytes){rest->data + front.size, rest->size - front.size};
  return front;
}

/* A copy, followed by a zero, that lasts as long as `memory`. */
static inline struct bytes bytes_keep(GStringChunk *memory, struct bytes bytes) {
  if (bytes.data == NULL) return bytes;
  return (struct bytes){g_string_chunk_insert_len(memory, bytes.data, (gssize)bytes.size),
                        bytes.size};
}

static inline guint bytes_hash(struct bytes bytes) {
  guint hash = 5381;
  for (size_t i = 0; i < bytes.size; i++) hash = hash * 33 + (unsigned char)bytes.data[i];
  return hash;
}

/* In the order of memcmp, with a shorter run before a longer one that starts with it. */
static inline int bytes_compare(struct bytes a, struct bytes b) {
  int order = a.size > 0 && b.size > 0 ? memcmp(a.data, b.data, MIN(a.size, b.size)) : 0;
  return order != 0 ? order : (a.size > b.size) - (a.size < b.size);
}
