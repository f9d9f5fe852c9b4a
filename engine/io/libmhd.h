/* libmhd.h: libmhd.NAME is libmicrohttpd's MHD_NAME, once libmhd_load has succeeded. */
#pragma once

#include <microhttpd.h>

#include "base/library.h"

// clang-format off
#define LIBMHD_FUNCTIONS(F) \
  F(MHD_, add_connection) F(MHD_, add_response_header) F(MHD_, create_response_from_buffer) \
  F(MHD_, destroy_response) F(MHD_, get_connection_info) F(MHD_, get_connection_values) \
  F(MHD_, get_daemon_info) F(MHD_, get_reason_phrase_for) F(MHD_, get_timeout) \
  F(MHD_, lookup_connection_value) F(MHD_, queue_response) F(MHD_, resume_connection) \
  F(MHD_, run) F(MHD_, start_daemon) F(MHD_, stop_daemon) F(MHD_, suspend_connection)
// clang-format on
LIBRARY_DECLARE(libmhd, LIBMHD_FUNCTIONS);
