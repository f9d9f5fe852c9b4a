#include "base/libcurl.h"

LIBRARY_DEFINE(libcurl, LIBCURL_FUNCTIONS, "HTTP requests, mail and feeds")
