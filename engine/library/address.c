#include "library/address.h"

#include <arpa/inet.h>
#include <glib.h>
#include <idn2.h>
#include <string.h>

#include "base/library.h"

/* GLib converts names too, but by the rules of 2003, which turn "faß.de" into another domain. */
#define LIBIDN2_FUNCTIONS(F) F(idn2_, free) F(idn2_, strerror) F(idn2_, to_ascii_8z)
LIBRARY_DECLARE(libidn2, LIBIDN2_FUNCTIONS);
LIBRARY_DEFINE(libidn2, LIBIDN2_FUNCTIONS, "host names that are not ASCII")

struct network {
  uint8_t prefix[16];
  int bits;
};

static bool in_network(const uint8_t *address, struct network network) {
  int whole = network.bits / 8;
  int rest = network.bits % 8;
  return memcmp(address, network.prefix, (size_t)whole) == 0 &&
         (rest == 0 || (address[whole] ^ network.prefix[whole]) >> (8 - rest) == 0);
}

static bool is_public_ipv4(const uint8_t *address) {
  static const struct network private[] = {
      {{0}, 8},          /* this network, which Linux takes for this host */
      {{10}, 8},         /* private use */
      {{100, 64}, 10},   /* a provider's own network */
      {{127}, 8},        /* loopback */
      {{169, 254}, 16},  /* link-local */
      {{172, 16}, 12},   /* private use */
      {{192, 0, 0}, 24}, /* protocol assignments */
      {{192, 168}, 16},  /* private use */
      {{198, 18}, 15},   /* benchmarking */
      {{224}, 3},        /* multicast, reserved and broadcast */
  };
  for (size_t i = 0; i < G_N_ELEMENTS(private); i++) {
    if (in_network(address, private[i])) return false;
  }
  return true;
}

bool address_is_public(const char *text) {
  static const struct network mapped = {{[10] = 0xff, 0xff}, 96};
  static const struct network nat64 = {{0x00, 0x64, 0xff, 0x9b}, 96};
  static const struct network six_to_four = {{0x20, 0x02}, 16};
  static const struct network teredo = {{0x20, 0x01, 0x00, 0x00}, 32};
  static const struct network global_unicast = {{0x20}, 3};

  uint8_t address[16];
  if (inet_pton(AF_INET, text, address) == 1) return is_public_ipv4(address);
  if (inet_pton(AF_INET6, text, address) != 1) return false;
  /* An IPv6 address that stands for an IPv4 address is judged as that one. */
  if (in_network(address, mapped) || in_network(address, nat64))
    return is_public_ipv4(address + 12);
  if (in_network(address, six_to_four)) return is_public_ipv4(address + 2);
  return in_network(address, global_unicast) && !in_network(address, teredo);
}

char *address_ascii_name(const char *name, struct error *err) {
  if (g_str_is_ascii(name)) return g_strdup(name);
  if (!libidn2_load(err)) return NULL;
  char *converted = NULL;
  int code = libidn2.to_ascii_8z(name, &converted, IDN2_NFC_INPUT | IDN2_NONTRANSITIONAL);
  /* The conversion turns wide punctuation into ASCII's, which must not reach a URL or a command. */
  const char *allowed = G_CSET_a_2_z G_CSET_DIGITS "-._";
  bool is_name = code == IDN2_OK && converted[strspn(converted, allowed)] == '\0';
  char *ascii = is_name ? g_strdup(converted) : NULL;
  libidn2.free(converted);
  if (is_name) return ascii;
  g_autofree char *shown = g_utf8_make_valid(name, -1);
  error_set(err, ERROR_INVALID, "\"%s\" is not a valid host name: %s", shown,
            code == IDN2_OK ? "it holds a space or punctuation" : libidn2.strerror(code));
  return NULL;
}
