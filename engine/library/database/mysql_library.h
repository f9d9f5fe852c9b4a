/* mysql_library.h: libmariadb.NAME is mysql_NAME, once libmariadb_load has succeeded. MariaDB's
 * client library speaks to MySQL too. */
#pragma once

#include <mysql.h>

#include "base/library.h"

// clang-format off
#define LIBMARIADB_FUNCTIONS(F) \
  F(mysql_, affected_rows) F(mysql_, change_user_cont) F(mysql_, change_user_start) \
  F(mysql_, close) F(mysql_, error) F(mysql_, fetch_row_cont) F(mysql_, fetch_row_start) \
  F(mysql_, free_result) F(mysql_, get_socket) F(mysql_, get_ssl_cipher) F(mysql_, init) \
  F(mysql_, more_results) F(mysql_, next_result_cont) F(mysql_, next_result_start) \
  F(mysql_, options) F(mysql_, query) F(mysql_, real_connect) F(mysql_, real_query_cont) \
  F(mysql_, real_query_start) F(mysql_, stmt_affected_rows) F(mysql_, stmt_bind_param) \
  F(mysql_, stmt_bind_result) F(mysql_, stmt_close) F(mysql_, stmt_close_cont) \
  F(mysql_, stmt_close_start) F(mysql_, stmt_errno) F(mysql_, stmt_error) \
  F(mysql_, stmt_execute_cont) F(mysql_, stmt_execute_start) F(mysql_, stmt_fetch_column) \
  F(mysql_, stmt_fetch_cont) F(mysql_, stmt_fetch_start) F(mariadb_, stmt_fetch_fields) \
  F(mysql_, stmt_field_count) F(mysql_, stmt_init) F(mysql_, stmt_next_result_cont) \
  F(mysql_, stmt_next_result_start) F(mysql_, stmt_param_count) F(mysql_, stmt_prepare_cont) \
  F(mysql_, stmt_prepare_start) F(mysql_, thread_id) F(mysql_, use_result)
// clang-format on
LIBRARY_DECLARE(libmariadb, LIBMARIADB_FUNCTIONS);
