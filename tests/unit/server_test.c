#include "io/server.h"

// clang-format off
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <cmocka.h>
// clang-format on
#include <errno.h>
#include <glib.h>
#include <poll.h>
#include <unistd.h>

#include "io/listen.h"

#define GET "GET / HTTP/1.1\r\nHost: test\r\n\r\n"
#define POST "POST / HTTP/1.1\r\nHost: test\r\n"

/* A server and its clients, all driven by this thread. */
struct rig {
  uv_loop_t loop;
  int listener;
  struct server *server;
  GQueue requests;
  bool paused;
  bool drained;
  GArray *clients;
  GString *received;
};

#define RUN_UNTIL(rig, condition)                                              \
  for (int64_t deadline_us = clock_steady_us() + 30 * SECOND; !(condition);) { \
    assert_true(clock_steady_us() < deadline_us);                              \
    tick(rig);                                                                 \
  }

static void tick(struct rig *rig) {
  uv_run(&rig->loop, UV_RUN_NOWAIT);
  if (uv_backend_timeout(&rig->loop) != 0) {
    poll(&(struct pollfd){uv_backend_fd(&rig->loop), POLLIN}, 1, 1);
  }
}

static void admit(void *context, struct server_request *request) {
  if (server_header(request, "x-refuse") != NULL) server_reply_error(request, 401, "no token");
}

static void handle(void *context, struct server_request *request) {
  g_queue_push_tail(&((struct rig *)context)->requests, request);
}

static bool may_accept(void *context) {
  return !((struct rig *)context)->paused;
}

static void on_drained(void *context) {
  ((struct rig *)context)->drained = true;
}

static struct rig *serve(void **state, struct server_limits limits) {
  struct rig *rig = *state;
  struct error err;
  struct server_options options = {limits, admit, handle, may_accept, rig};
  rig->server = server_new(&rig->loop, rig->listener, &options, &err);
  assert_non_null(rig->server);
  return rig;
}

static int set_up(void **state) {
  struct rig *rig = *state = g_new0(struct rig, 1);
  struct error err;
  g_autofree char *bound = NULL;
  rig->listener = listen_open("127.0.0.1:0", &bound, &err);
  rig->clients = g_array_new(FALSE, FALSE, sizeof(int));
  rig->received = g_string_new(NULL);
  return uv_loop_init(&rig->loop);
}

static int tear_down(void **state) {
  g_autofree struct rig *rig = *state;
  server_free(rig->server);
  close(rig->listener);
  for (guint i = 0; i < rig->clients->len; i++) close(g_array_index(rig->clients, int, i));
  g_array_unref(rig->clients);
  g_string_free(rig->received, TRUE);
  g_queue_clear(&rig->requests);
  uv_run(&rig->loop, UV_RUN_NOWAIT);
  return uv_loop_close(&rig->loop);
}

static void say(struct rig *rig, int client, const char *text) {
  for (size_t left = strlen(text); left > 0; tick(rig)) {
    ssize_t count = send(client, text, left, MSG_DONTWAIT | MSG_NOSIGNAL);
    assert_true(count > 0 || errno == EAGAIN);
    text += MAX(count, 0);
    left -= (size_t)MAX(count, 0);
  }
}

static int dial(struct rig *rig, const char *text) {
  struct sockaddr address;
  socklen_t size = sizeof address;
  getsockname(rig->listener, &address, &size);
  int client = socket(AF_INET, SOCK_STREAM, 0);
  g_array_append_val(rig->clients, client);
  assert_int_equal(connect(client, &address, size), 0);
  say(rig, client, text);
  return client;
}

/* Returns whether the server has closed its side. */
static bool receive(struct rig *rig, int client) {
  char buffer[65536];
  ssize_t count = recv(client, buffer, sizeof buffer, MSG_DONTWAIT);
  if (count > 0) g_string_append_len(rig->received, buffer, count);
  return count == 0;
}

static void expect(struct rig *rig, int client, const char *ending) {
  g_string_truncate(rig->received, 0);
  RUN_UNTIL(rig, receive(rig, client) || g_str_has_suffix(rig->received->str, ending));
  if (!g_str_has_suffix(rig->received->str, ending)) fail_msg("got: %s", rig->received->str);
}

static void expect_refusal(struct rig *rig, int client, const char *status, const char *message) {
  g_autofree char *body = g_strdup_printf("\r\n\r\n{\"error\":\"%s\"}\n", message);
  expect(rig, client, body);
  assert_memory_equal(rig->received->str + strlen("HTTP/1.1 "), status, 3);
  RUN_UNTIL(rig, receive(rig, client));
}

static struct server_request *next_request(struct rig *rig) {
  RUN_UNTIL(rig, !g_queue_is_empty(&rig->requests));
  return g_queue_pop_head(&rig->requests);
}

static void answer(struct server_request *request, const char *body) {
  struct error err;
  assert_true(server_reply(request, &(struct server_reply){200, .body = bytes_of(body)}, &err));
}

static void listens_on_a_free_port_and_names_a_busy_or_malformed_one(void **state) {
  struct error err;
  g_autofree char *bound = NULL;
  int fd = listen_open(":0", &bound, &err);
  assert_true(g_regex_match_simple("^127\\.0\\.0\\.1:[1-9][0-9]*$", bound, 0, 0));
  assert_int_equal(listen_open(bound, NULL, &err), -1);
  assert_true(g_str_has_suffix(err.message, "Address already in use"));
  assert_int_equal(listen_open("127.0.0.1:65536", NULL, &err), -1);
  assert_non_null(strstr(err.message, "expected HOST:PORT"));
  close(fd);
}

static void hands_over_the_request_as_sent_and_keeps_the_connection(void **state) {
  struct rig *rig = serve(state, SERVER_LIMITS);
  int client = dial(rig,
                    "PUT /a%2Fb?x=1+2&y=%00 HTTP/1.1\r\nHost: test\r\nX-Thing: one\r\n"
                    "Transfer-Encoding: chunked\r\n\r\n2\r\nhe\r\n3\r\nllo\r\n0\r\n\r\n" GET);
  struct server_request *request = next_request(rig);
  assert_string_equal(request->method, "PUT");
  assert_string_equal(request->path, "/a%2Fb");
  assert_string_equal(request->query, "x=1+2&y=%00");
  assert_string_equal(request->peer, "127.0.0.1");
  assert_int_equal(request->header_count, 3);
  assert_string_equal(request->headers[1].name, "X-Thing");
  assert_string_equal(server_header(request, "x-thing"), "one");
  assert_true(bytes_equal(request->body, bytes_of("hello")));
  answer(request, "first");
  expect(rig, client, "first");

  request = next_request(rig);
  assert_string_equal(request->query, "");
  assert_int_equal(request->body.size, 0);
  answer(request, "second");
  expect(rig, client, "second");
}

static void answers_in_any_order_and_to_a_client_that_has_left(void **state) {
  struct rig *rig = serve(state, SERVER_LIMITS);
  shutdown(dial(rig, GET), SHUT_RDWR);
  struct server_request *first = next_request(rig);
  int client = dial(rig, GET);
  answer(next_request(rig), "second");
  expect(rig, client, "second");
  answer(first, "to nobody");
  server_drain(rig->server, 0, on_drained);
  RUN_UNTIL(rig, rig->drained);
}

static void a_reply_cannot_gain_a_header_from_its_text(void **state) {
  struct rig *rig = serve(state, SERVER_LIMITS);
  int client = dial(rig, GET);
  struct server_request *request = next_request(rig);
  struct error err;
  struct header header = {"Location", "/\r\nSet-Cookie: a=b"};
  assert_false(server_reply(request, &(struct server_reply){302, &header, 1}, &err));
  assert_non_null(strstr(err.message, "\"Location\" holds a line break"));
  assert_false(server_reply(request, &(struct server_reply){99}, &err));
  answer(request, "still open");
  expect(rig, client, "still open");
}

static void the_largest_headers_leave_room_for_the_largest_reply_headers(void **state) {
  struct rig *rig = serve(state, SERVER_LIMITS);
  g_autofree char *text = g_strnfill(16000, 'x');
  g_autofree char *head = g_strdup_printf(POST "A: %s\r\nContent-Length: 16000\r\n\r\n", text);
  int client = dial(rig, head);
  say(rig, client, text);
  struct header header = {"B", text + 8000};
  struct error err;
  struct server_reply reply = {200, &header, 1, bytes_of("ok")};
  assert_true(server_reply(next_request(rig), &reply, &err));
  expect(rig, client, "ok");
}

static void a_request_with_many_fields_is_refused_or_else_gets_its_reply(void **state) {
  static const char *const forms[][2] = {{"GET /?%s HTTP/1.1\r\n\r\n", "id=1&"},
                                         {"GET / HTTP/1.1\r\nCookie: %s\r\n\r\n", "name=value; "},
                                         {"GET / HTTP/1.1\r\n%s\r\n", "A: 1\r\n"}};
  struct rig *rig = serve(state, SERVER_LIMITS);
  g_autofree char *text = g_strnfill(8180, 'x');
  struct server_reply reply = {200, &(struct header){"B", text}, 1, bytes_of("ok")};
  for (size_t i = 0; i < G_N_ELEMENTS(forms); i++) {
    g_autoptr(GString) fields = g_string_new(NULL);
    for (int count = 1; count <= 700; count++) {
      g_string_append(fields, forms[i][1]);
      if (count < 200 || count % 7 != 0) continue;
      g_autofree char *head = g_strdup_printf(forms[i][0], fields->str);
      int client = dial(rig, head);
      char status[sizeof "HTTP/1.1 431"] = "";
      RUN_UNTIL(rig, !g_queue_is_empty(&rig->requests) ||
                         recv(client, status, sizeof status - 1, MSG_DONTWAIT) > 0);
      if (g_queue_is_empty(&rig->requests)) {
        assert_true(count > 250);
        assert_string_equal(status, "HTTP/1.1 431");
      } else {
        assert_true(server_reply(next_request(rig), &reply, &(struct error){0}));
        expect(rig, client, "ok");
      }
    }
  }
}

static void refuses_a_body_whose_end_is_in_doubt(void **state) {
  static const char *const cases[][2] = {
      {POST "Content-Length: 1\r\nContent-Length: 3\r\n\r\nabc",
       "give one Content-Length or one Transfer-Encoding"},
      {POST "Transfer-Encoding: chunked\r\nContent-Length: 3\r\n\r\n0\r\n\r\n",
       "give one Content-Length or one Transfer-Encoding"},
      {POST "Transfer-Encoding: gzip, chunked\r\n\r\n", "the only Transfer-Encoding is chunked"},
      {POST "Content-Length : 3\r\n\r\nabc", "a header's name is not one word"},
  };
  struct rig *rig = serve(state, SERVER_LIMITS);
  for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
    expect_refusal(rig, dial(rig, cases[i][0]), "400", cases[i][1]);
  }
  assert_true(g_queue_is_empty(&rig->requests));
}

static void a_refused_client_learns_why_though_it_sends_its_whole_body_first(void **state) {
  struct rig *rig = serve(state, SERVER_LIMITS);
  g_autofree char *body = g_strnfill(8000000, 'x');
  int client = dial(rig, POST "X-Refuse: 1\r\nContent-Length: 8000000\r\n\r\n");
  say(rig, client, body);
  expect_refusal(rig, client, "401", "no token");
  assert_true(g_queue_is_empty(&rig->requests));
}

static void refuses_what_is_too_large_without_waiting_for_the_rest(void **state) {
  struct server_limits limits = SERVER_LIMITS;
  limits.body_size = 4;
  limits.bodies_size = 6;
  limits.header_size = 100;
  struct rig *rig = serve(state, limits);
  const char *too_large = "the body is over the limit of 4 bytes";
  expect_refusal(rig, dial(rig, POST "Content-Length: 5\r\n\r\n"), "413", too_large);
  expect_refusal(rig, dial(rig, POST "Transfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n3\r\ndef\r\n"),
                 "413", too_large);
  g_autofree char *long_head = g_strdup_printf(POST "A: %0100d\r\n\r\n", 0);
  expect_refusal(rig, dial(rig, long_head), "431", "the headers are over the limit of 100 bytes");

  const char *full = POST "Content-Length: 4\r\n\r\nabcd";
  dial(rig, full);
  struct server_request *held = next_request(rig);
  expect_refusal(rig, dial(rig, full), "503", "too many large requests at once; try again");
  answer(held, "");
  dial(rig, full);
  answer(next_request(rig), "");
}

static void refuses_a_connection_past_the_limit_until_another_closes(void **state) {
  struct server_limits limits = SERVER_LIMITS;
  limits.connections = 1;
  struct rig *rig = serve(state, limits);
  int first = dial(rig, "GET / HTTP/1.0\r\n\r\n");
  struct server_request *request = next_request(rig);
  expect_refusal(rig, dial(rig, GET), "503", "too many connections; try again");
  answer(request, "");
  RUN_UNTIL(rig, receive(rig, first));
  dial(rig, GET);
  answer(next_request(rig), "");
}

static void drops_slow_and_idle_clients_but_waits_for_its_owner(void **state) {
  struct server_limits limits = SERVER_LIMITS;
  limits.slow_us = limits.idle_us = 100 * MILLISECOND;
  struct rig *rig = serve(state, limits);
  int patient = dial(rig, GET);
  struct server_request *request = next_request(rig);

  int silent = dial(rig, "");
  expect_refusal(rig, dial(rig, POST), "408", "the request came too slowly");
  expect_refusal(rig, dial(rig, POST "Content-Length: 9\r\n\r\nhalf"), "408",
                 "the request came too slowly");
  RUN_UNTIL(rig, receive(rig, silent));
  answer(request, "at last");
  expect(rig, patient, "at last");
  RUN_UNTIL(rig, receive(rig, patient));
}

static void a_client_is_not_slow_because_the_loop_was_held_up(void **state) {
  struct server_limits limits = SERVER_LIMITS;
  limits.slow_us = 100 * MILLISECOND;
  struct rig *rig = serve(state, limits);
  int client = dial(rig, POST);
  tick(rig);
  g_usleep(200 * MILLISECOND);
  tick(rig);
  say(rig, client, "\r\n");
  answer(next_request(rig), "served");
  expect(rig, client, "served");
}

static void leaves_new_connections_waiting_while_paused(void **state) {
  struct rig *rig = serve(state, SERVER_LIMITS);
  rig->paused = true;
  dial(rig, GET);
  for (int i = 0; i < 10; i++) tick(rig);
  assert_true(g_queue_is_empty(&rig->requests));
  rig->paused = false;
  answer(next_request(rig), "");
}

static void a_drain_serves_open_connections_once_more_and_leaves_new_ones_to_others(void **state) {
  struct rig *rig = serve(state, SERVER_LIMITS);
  int between = dial(rig, GET);
  answer(next_request(rig), "before");
  expect(rig, between, "before");
  int under_way = dial(rig, GET);
  struct server_request *held = next_request(rig);

  struct server *old = rig->server;
  server_drain(old, MINUTE, on_drained);
  int later = dial(rig, GET);
  answer(held, "held");
  expect(rig, under_way, "held");
  assert_non_null(strstr(rig->received->str, "Connection: close"));
  assert_false(rig->drained);
  say(rig, between, GET);
  answer(next_request(rig), "once more");
  expect(rig, between, "once more");
  assert_non_null(strstr(rig->received->str, "Connection: close"));
  RUN_UNTIL(rig, rig->drained);
  server_free(old);

  serve(state, SERVER_LIMITS);
  answer(next_request(rig), "new");
  expect(rig, later, "new");
}

static void freeing_answers_held_requests(void **state) {
  struct rig *rig = serve(state, SERVER_LIMITS);
  int client = dial(rig, GET);
  next_request(rig);
  g_clear_pointer(&rig->server, server_free);
  expect_refusal(rig, client, "503", "the server is stopping");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(listens_on_a_free_port_and_names_a_busy_or_malformed_one),
      TEST(hands_over_the_request_as_sent_and_keeps_the_connection),
      TEST(answers_in_any_order_and_to_a_client_that_has_left),
      TEST(a_reply_cannot_gain_a_header_from_its_text),
      TEST(the_largest_headers_leave_room_for_the_largest_reply_headers),
      TEST(a_request_with_many_fields_is_refused_or_else_gets_its_reply),
      TEST(refuses_a_body_whose_end_is_in_doubt),
      TEST(a_refused_client_learns_why_though_it_sends_its_whole_body_first),
      TEST(refuses_what_is_too_large_without_waiting_for_the_rest),
      TEST(refuses_a_connection_past_the_limit_until_another_closes),
      TEST(drops_slow_and_idle_clients_but_waits_for_its_owner),
      TEST(a_client_is_not_slow_because_the_loop_was_held_up),
      TEST(leaves_new_connections_waiting_while_paused),
      TEST(a_drain_serves_open_connections_once_more_and_leaves_new_ones_to_others),
      TEST(freeing_answers_held_requests),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
