#include "core/message.h"

#include <cbor.h>

#define LONGEST_HEAD 9

void message_start(GString *message, size_t count) {
  unsigned char head[LONGEST_HEAD];
  size_t size = cbor_encode_array_start(count, head, sizeof head);
  g_string_append_len(g_string_truncate(message, 0), (char *)head, (gssize)size);
}

void message_add_bytes(GString *message, struct bytes bytes) {
  unsigned char head[LONGEST_HEAD];
  size_t size = cbor_encode_bytestring_start(bytes.size, head, sizeof head);
  g_string_append_len(message, (char *)head, (gssize)size);
  if (bytes.size > 0) g_string_append_len(message, bytes.data, (gssize)bytes.size);
}

void message_add_number(GString *message, uint64_t number) {
  unsigned char head[LONGEST_HEAD];
  size_t size = cbor_encode_uint64(number, head, sizeof head);
  g_string_append_len(message, (char *)head, (gssize)size);
}

uint64_t message_first_number(struct bytes message) {
  struct cbor_load_result outcome;
  cbor_item_t *list = cbor_load((cbor_data)message.data, message.size, &outcome);
  if (list == NULL) return 0;
  bool has_first = cbor_isa_array(list) && cbor_array_size(list) > 0;
  const cbor_item_t *first = has_first ? cbor_array_handle(list)[0] : list;
  uint64_t number = cbor_isa_uint(first) ? cbor_get_int(first) : 0;
  cbor_decref(&list);
  return number;
}
