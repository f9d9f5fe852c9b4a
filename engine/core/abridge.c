#include "core/abridge.h"

#include <assert.h>
#include <cbor.h>

#define ELLIPSIS "…"
/* A head of this size holds any length below 65536, and can be filled in afterwards. */
#define HEAD_SIZE 3
#define TWO_BYTE_LENGTH 25
#define SHORTEST_CUT 64
/* A table keeps one entry for every so many bytes that a string keeps. */
#define BYTES_PER_ENTRY 4
#define DEEPEST 100

/* The start of a value, as section 3 of RFC 8949 describes it. */
struct head {
  cbor_type type;
  uint64_t argument;
};

static bool take_head(struct bytes *rest, struct head *head) {
  if (rest->size == 0) return false;
  unsigned first = (unsigned char)*bytes_take(rest, 1).data;
  unsigned extra = first & 31;
  size_t size = extra < 24 ? 0 : (size_t)1 << (extra - 24);
  *head = (struct head){first >> 5, size == 0 ? extra : 0};
  struct bytes argument = bytes_take(rest, size);
  for (size_t i = 0; i < argument.size; i++) {
    head->argument = head->argument << 8 | (unsigned char)argument.data[i];
  }
  return argument.size == size;
}

static bool is_string(struct head head) {
  return head.type == CBOR_TYPE_BYTESTRING || head.type == CBOR_TYPE_STRING;
}

static void skip_values(struct bytes *rest, uint64_t count) {
  for (struct head head; count > 0 && take_head(rest, &head); count--) {
    if (is_string(head)) bytes_take(rest, head.argument);
    if (head.type == CBOR_TYPE_ARRAY) count += head.argument;
    if (head.type == CBOR_TYPE_MAP) count += 2 * head.argument;
    if (head.type == CBOR_TYPE_TAG) count++;
  }
}

struct bytes abridge_skip(struct bytes values) {
  skip_values(&values, 1);
  return values;
}

struct bytes abridge_text(struct bytes text, size_t room) {
  if (text.size <= room) return text;
  for (int i = 0; i < 3 && room > 0 && (text.data[room] & 0xc0) == 0x80; i++) room--;
  return (struct bytes){text.data, room};
}

struct copying {
  struct bytes rest;
  GString *out;
  size_t end;     /* The output may grow to this length. */
  size_t longest; /* A string is cut to so many bytes. */
  bool is_full;
};

static void write_head(char *to, cbor_type type, size_t length) {
  to[0] = (char)(type << 5 | TWO_BYTE_LENGTH);
  to[1] = (char)(length >> 8);
  to[2] = (char)length;
}

static bool append(struct copying *copying, struct bytes bytes) {
  copying->is_full |= copying->out->len + bytes.size > copying->end;
  if (!copying->is_full) g_string_append_len(copying->out, bytes.data, (gssize)bytes.size);
  return !copying->is_full;
}

static bool copy_value(struct copying *copying, int depth);

static bool copy_table(struct copying *copying, struct head head, int depth) {
  GString *out = copying->out;
  size_t head_at = out->len;
  if (!append(copying, (struct bytes){(char[HEAD_SIZE]){0}, HEAD_SIZE})) return false;
  bool has_keys = head.type == CBOR_TYPE_MAP;
  size_t most = depth < DEEPEST ? MIN(head.argument, copying->longest / BYTES_PER_ENTRY) : 0;
  size_t count = 0;
  for (; count < most; count++) {
    size_t entry_at = out->len;
    if ((!has_keys || copy_value(copying, depth + 1)) && copy_value(copying, depth + 1)) continue;
    g_string_truncate(out, entry_at);
    break;
  }
  write_head(out->str + head_at, head.type, count);
  if (!copying->is_full) skip_values(&copying->rest, (head.argument - count) * (has_keys ? 2 : 1));
  return true;
}

/* Returns false if nothing of the value could be kept. */
static bool copy_value(struct copying *copying, int depth) {
  const char *start;
  struct head head;
  do { /* A tag marks JSON text, whose start can only be shown as a string. */
    start = copying->rest.data;
    if (!take_head(&copying->rest, &head)) return false;
  } while (head.type == CBOR_TYPE_TAG);
  if (head.type == CBOR_TYPE_ARRAY || head.type == CBOR_TYPE_MAP) {
    return copy_table(copying, head, depth);
  }
  if (is_string(head)) {
    struct bytes kept = abridge_text(bytes_take(&copying->rest, head.argument), copying->longest);
    if (kept.size < head.argument) {
      char cut_head[HEAD_SIZE];
      write_head(cut_head, head.type, kept.size + strlen(ELLIPSIS));
      return append(copying, (struct bytes){cut_head, HEAD_SIZE}) && append(copying, kept) &&
             append(copying, bytes_of(ELLIPSIS));
    }
  }
  return append(copying, (struct bytes){start, (size_t)(copying->rest.data - start)});
}

/* Each try cuts more, until the whole fits. The last one keeps what there is room for. */
void abridge_value(GString *out, struct bytes value, size_t room) {
  assert(room >= 16 && room <= UINT16_MAX);
  size_t start = out->len;
  for (size_t longest = room - HEAD_SIZE - strlen(ELLIPSIS);; longest /= 4) {
    struct copying copying = {value, g_string_truncate(out, start), start + room, longest};
    copy_value(&copying, 0);
    if (!copying.is_full || longest <= SHORTEST_CUT) return;
  }
}
