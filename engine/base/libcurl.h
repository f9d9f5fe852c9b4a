/* libcurl.h: libcurl.NAME is curl_NAME, once libcurl_load has succeeded. */
#pragma once

#include <curl/curl.h>

#include "base/library.h"

// clang-format off
#define LIBCURL_FUNCTIONS(F) \
  F(curl_, easy_cleanup) F(curl_, easy_getinfo) F(curl_, easy_init) F(curl_, easy_nextheader) \
  F(curl_, easy_perform) F(curl_, easy_setopt) F(curl_, easy_strerror) F(curl_, free) \
  F(curl_, mime_addpart) F(curl_, mime_data) F(curl_, mime_encoder) \
  F(curl_, mime_filedata) F(curl_, mime_free) F(curl_, mime_headers) F(curl_, mime_init) \
  F(curl_, mime_subparts) F(curl_, mime_type) F(curl_, multi_add_handle) F(curl_, multi_assign) \
  F(curl_, multi_cleanup) F(curl_, multi_info_read) F(curl_, multi_init) \
  F(curl_, multi_remove_handle) F(curl_, multi_setopt) F(curl_, multi_socket_action) \
  F(curl_, multi_strerror) F(curl_, slist_append) F(curl_, slist_free_all) F(curl_, url) \
  F(curl_, url_cleanup) F(curl_, url_get) F(curl_, url_set) F(curl_, url_strerror) \
  F(curl_, easy_header)
// clang-format on
LIBRARY_DECLARE(libcurl, LIBCURL_FUNCTIONS);
