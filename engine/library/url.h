/* url.h: HTTP and HTTPS URLs, in libcurl's parsed form. libcurl must be loaded. The caller frees
 * each returned string with g_free. */
#pragma once

#include "base/libcurl.h"

/* Reads a URL as a browser would send it: spaces and other alphabets in the path and the query are
 * escaped, and the host name is made ASCII. On failure, returns NULL and fills err. */
CURLU *url_parse(const char *text, struct error *err);
/* Gives the URL the other's user and password, unless it names a user itself. */
void url_inherit_login(CURLU *url, CURLU *from);

/* Returns the scheme, the host and any port, such as "https://example.com:8443". */
char *url_origin(CURLU *url);
/* Returns the whole URL but for its user, password and fragment. */
char *url_without_login(CURLU *url);
int url_port(CURLU *url);
bool url_is_https(CURLU *url);
bool url_same_origin(CURLU *a, CURLU *b);
/* Whether the host is known to be private with no lookup: it is "localhost" or such an address. */
bool url_names_private_host(CURLU *url);
