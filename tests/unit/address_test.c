#include "library/address.h"

#include <glib.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

static void check_all(const char *addresses, bool is_public) {
  g_auto(GStrv) list = g_strsplit(addresses, " ", -1);
  for (char **address = list; *address != NULL; address++) {
    if (address_is_public(*address) != is_public) fail_msg("%s is misjudged", *address);
  }
}

static void both_ends_of_each_private_range_are_private(void **state) {
  check_all(
      "0.0.0.0 0.255.255.255 10.0.0.0 10.255.255.255 100.64.0.0 100.127.255.255 127.0.0.0 "
      "127.255.255.255 169.254.0.0 169.254.255.255 172.16.0.0 172.31.255.255 192.0.0.0 "
      "192.0.0.255 192.168.0.0 192.168.255.255 198.18.0.0 198.19.255.255 224.0.0.0 "
      "255.255.255.255 :: ::1 fc00:: fdff::1 fe80::1 fec0::1 ff02::1 2001::1 64:ff9b:1::1",
      false);
}

static void the_neighbours_of_each_private_range_are_public(void **state) {
  check_all(
      "1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 126.255.255.255 128.0.0.0 "
      "169.253.255.255 169.255.0.0 172.15.255.255 172.32.0.0 192.0.1.0 192.167.255.255 "
      "192.169.0.0 198.17.255.255 198.20.0.0 223.255.255.255 2000::1 2001:200::1 3ffe::1",
      true);
}

static void an_ipv4_address_inside_an_ipv6_address_is_judged_as_itself(void **state) {
  check_all("::ffff:127.0.0.1 ::ffff:a00:1 64:ff9b::10.0.0.1 2002:c0a8:1::1 ::10.0.0.1", false);
  check_all("::ffff:11.0.0.1 64:ff9b::11.0.0.1 2002:b00:1::1", true);
}

static void text_that_is_no_address_is_not_public(void **state) {
  check_all("example.com 11.0.0 fe80::1%eth0", false);
  assert_false(address_is_public(""));
}

static void a_name_is_spelled_as_browsers_spell_it(void **state) {
  struct error err;
  g_autofree char *mixed_case = address_ascii_name("Bücher.example", &err);
  assert_string_equal("xn--bcher-kva.example", mixed_case);
  g_autofree char *sharp_s = address_ascii_name("faß.example", &err);
  assert_string_equal("xn--fa-hia.example", sharp_s);
  assert_null(address_ascii_name("a／b.example", &err));
  assert_null(address_ascii_name("a\xff.example", &err));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(both_ends_of_each_private_range_are_private),
      cmocka_unit_test(the_neighbours_of_each_private_range_are_public),
      cmocka_unit_test(an_ipv4_address_inside_an_ipv6_address_is_judged_as_itself),
      cmocka_unit_test(text_that_is_no_address_is_not_public),
      cmocka_unit_test(a_name_is_spelled_as_browsers_spell_it),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
