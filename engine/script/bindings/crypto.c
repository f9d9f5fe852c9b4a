/* jobs.native.crypto: hashes, random bytes and Base64. Lua has checked the arguments. */
#include <errno.h>
#include <glib.h>
#include <sys/random.h>

#include "script/runtime/stack.h"

enum { LONGEST_DIGEST = 64 };

static int sha256(lua_State *L) {
  struct bytes data = stack_check_bytes(L, 1);
  guint8 digest[LONGEST_DIGEST];
  gsize size = sizeof digest;
  GChecksum *checksum = g_checksum_new(G_CHECKSUM_SHA256);
  g_checksum_update(checksum, (const guchar *)data.data, (gssize)data.size);
  g_checksum_get_digest(checksum, digest, &size);
  g_checksum_free(checksum);
  lua_pushlstring(L, (const char *)digest, size);
  return 1;
}

/* hmac(key, data) -> the HMAC-SHA-256 digest */
static int hmac(lua_State *L) {
  struct bytes key = stack_check_bytes(L, 1), data = stack_check_bytes(L, 2);
  guint8 digest[LONGEST_DIGEST];
  gsize size = sizeof digest;
  GHmac *state = g_hmac_new(G_CHECKSUM_SHA256, (const guchar *)key.data, key.size);
  g_hmac_update(state, (const guchar *)data.data, (gssize)data.size);
  g_hmac_get_digest(state, digest, &size);
  g_hmac_unref(state);
  lua_pushlstring(L, (const char *)digest, size);
  return 1;
}

/* The time taken depends on the lengths alone; volatile keeps the compiler from leaving early. */
static int equal(lua_State *L) {
  struct bytes a = stack_check_bytes(L, 1), b = stack_check_bytes(L, 2);
  volatile unsigned char difference = a.size != b.size;
  for (size_t i = 0; i < MIN(a.size, b.size); i++) difference |= a.data[i] ^ b.data[i];
  lua_pushboolean(L, difference == 0);
  return 1;
}

static int random_bytes(lua_State *L) {
  lua_Integer count = luaL_checkinteger(L, 1);
  luaL_Buffer buffer;
  char *bytes = luaL_buffinitsize(L, &buffer, (size_t)count);
  for (lua_Integer done = 0; done < count;) {
    ssize_t got = getrandom(bytes + done, (size_t)(count - done), 0);
    if (got < 0 && errno != EINTR) return luaL_error(L, "no random bytes: %s", g_strerror(errno));
    done += MAX(got, 0);
  }
  luaL_pushresultsize(&buffer, (size_t)count);
  return 1;
}

static int base64(lua_State *L) {
  struct bytes data = stack_check_bytes(L, 1);
  luaL_Buffer buffer;
  char *text = luaL_buffinitsize(L, &buffer, (data.size / 3 + 2) * 4);
  int state = 0, save = 0;
  gsize size =
      g_base64_encode_step((const guchar *)data.data, data.size, FALSE, text, &state, &save);
  luaL_pushresultsize(&buffer, size + g_base64_encode_close(FALSE, text + size, &state, &save));
  return 1;
}

/* GLib passes over what is not Base64, so the caller checks the text. */
static int from_base64(lua_State *L) {
  struct bytes text = stack_check_bytes(L, 1);
  luaL_Buffer buffer;
  guchar *data = (guchar *)luaL_buffinitsize(L, &buffer, text.size / 4 * 3 + 3);
  int state = 0;
  guint save = 0;
  luaL_pushresultsize(&buffer, g_base64_decode_step(text.data, text.size, data, &state, &save));
  return 1;
}

int module_crypto(lua_State *L) {
  static const luaL_Reg functions[] = {{"sha256", sha256}, {"hmac", hmac},
                                       {"equal", equal},   {"random", random_bytes},
                                       {"base64", base64}, {"from_base64", from_base64},
                                       {NULL, NULL}};
  luaL_newlib(L, functions);
  return 1;
}
