/* address.h: rules about host names and IP addresses, which requests and mail share. */
#pragma once

#include "base/error.h"

/* Whether the text is an IPv4 or IPv6 address on the public internet. Loopback, private,
 * link-local, multicast and reserved addresses are not, and neither is text that is no address. */
bool address_is_public(const char *text);

/* Returns a UTF-8 host name as DNS spells it (IDNA 2008): "bücher.example" becomes
 * "xn--bcher-kva.example". An ASCII name is returned as it is. The caller frees the result with
 * g_free. It fails with ERROR_INVALID for text that cannot be a name. */
char *address_ascii_name(const char *name, struct error *err);
