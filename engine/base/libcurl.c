#include "base/libcurl.h"

LIBRARY_DEFINE(libcurl, LIBCURL_FUNCTIONS, "HTTP requests and mail")
