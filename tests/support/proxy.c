/* proxy.c: a TCP proxy on loopback that behaves as a network does. proxy.lua is its interface.
 *
 *   proxy TARGET_PORT ROUND_TRIP_MICROSECONDS
 *
 * It prints its own port, and holds all data back for half a round trip in each direction. Each
 * byte on standard input is a command, and the end of that input ends the program:
 *
 *   c  cut: nothing is read any more, and nothing is closed
 *   m  mend a cut
 *   d  drop every connection
 *   ?  do nothing
 *
 * The answer to each is a line with the round trips so far, the connections that are open, and the
 * most that were open at once. A round trip begins whenever a client sends its first bytes, or
 * sends more after it was given an answer. A pipeline therefore counts as one. */
#include <glib.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/timerfd.h>
#include <unistd.h>
#include <uv.h>

#define NS_PER_SECOND 1000000000

struct proxy {
  struct sockaddr_in target;
  uint64_t one_way_ns;
  bool is_cut;
  GQueue links;
  /* The delay is the same for all packets, so the oldest is always the next that is due. */
  GQueue packets;
  /* libuv's own timers count whole milliseconds, which is too coarse. */
  int timer_fd;
  long round_trips;
  unsigned most_links;
  char buffer[65536];
};

/* A client's connection and the one that was made for it. It is counted by reference: each of the
 * two handles holds one, as does each packet. */
struct link {
  uv_tcp_t client, server;
  uv_connect_t connecting;
  bool is_connected, awaits_answer;
};

struct packet {
  uv_write_t writing;
  uv_shutdown_t ending;
  struct link *link;
  uv_stream_t *to;
  uint64_t due_ns;
  size_t size; /* 0 stands for the end of the stream */
  char data[];
};

static void check(int status, const char *doing) {
  if (status >= 0) return;
  g_printerr("proxy: cannot %s\n", doing);
  _exit(1);
}

static void on_closed(uv_handle_t *handle) {
  g_rc_box_release(handle->data);
}

static void link_close(struct link *link) {
  struct proxy *proxy = link->client.loop->data;
  if (!g_queue_remove(&proxy->links, link)) return;
  uv_close((uv_handle_t *)&link->client, on_closed);
  uv_close((uv_handle_t *)&link->server, on_closed);
}

static void packet_free(struct packet *packet) {
  g_rc_box_release(packet->link);
  g_free(packet);
}

/* A write that fails needs no handling, since reading from that socket fails too. */
static void on_written(uv_write_t *request, int status) {
  (void)status;
  packet_free(request->data);
}

static void on_ended(uv_shutdown_t *request, int status) {
  (void)status;
  struct packet *packet = request->data;
  link_close(packet->link);
  packet_free(packet);
}

/* Sends the packets that are due, and sets the timer for the next. */
static void deliver(struct proxy *proxy) {
  struct packet *packet;
  while ((packet = g_queue_peek_head(&proxy->packets)) && packet->due_ns <= uv_hrtime()) {
    g_queue_pop_head(&proxy->packets);
    if (packet->to == (uv_stream_t *)&packet->link->client) packet->link->awaits_answer = false;
    packet->writing.data = packet->ending.data = packet;
    uv_buf_t data = uv_buf_init(packet->data, (unsigned)packet->size);
    if (packet->size == 0) {
      if (uv_shutdown(&packet->ending, packet->to, on_ended) < 0) on_ended(&packet->ending, 0);
    } else if (uv_write(&packet->writing, packet->to, &data, 1, on_written) < 0) {
      packet_free(packet);
    }
  }
  struct itimerspec next = {0};
  if (packet != NULL) {
    next.it_value.tv_sec = (time_t)(packet->due_ns / NS_PER_SECOND);
    next.it_value.tv_nsec = (long)(packet->due_ns % NS_PER_SECOND);
  }
  check(timerfd_settime(proxy->timer_fd, TFD_TIMER_ABSTIME, &next, NULL), "set the timer");
}

/* Setting the timer again clears it, so it is never read. */
static void on_timer(uv_poll_t *poll, int status, int events) {
  (void)status, (void)events;
  deliver(poll->loop->data);
}

static void lend_buffer(uv_handle_t *handle, size_t suggested, uv_buf_t *buffer) {
  (void)suggested;
  struct proxy *proxy = handle->loop->data;
  *buffer = uv_buf_init(proxy->buffer, sizeof proxy->buffer);
}

static void on_read(uv_stream_t *from, ssize_t count, const uv_buf_t *buffer) {
  if (count == 0) return;
  struct proxy *proxy = from->loop->data;
  struct link *link = from->data;
  bool is_request = from == (uv_stream_t *)&link->client;
  size_t size = count > 0 ? (size_t)count : 0;
  if (size == 0) uv_read_stop(from);
  if (size > 0 && is_request && !link->awaits_answer) {
    link->awaits_answer = true;
    proxy->round_trips++;
  }

  struct packet *packet = g_malloc(sizeof *packet + size);
  packet->link = g_rc_box_acquire(link);
  packet->to = (uv_stream_t *)(is_request ? &link->server : &link->client);
  packet->due_ns = uv_hrtime() + proxy->one_way_ns;
  packet->size = size;
  if (size > 0) memcpy(packet->data, buffer->base, size);
  g_queue_push_tail(&proxy->packets, packet);
  if (proxy->packets.length == 1) deliver(proxy);
}

/* Reads from both ends of the link, or from neither while the network is cut. */
static void link_follow_cut(struct link *link) {
  const struct proxy *proxy = link->client.loop->data;
  uv_stream_t *ends[] = {(uv_stream_t *)&link->client, (uv_stream_t *)&link->server};
  for (size_t i = 0; link->is_connected && i < G_N_ELEMENTS(ends); i++) {
    if (proxy->is_cut) {
      uv_read_stop(ends[i]);
    } else {
      uv_read_start(ends[i], lend_buffer, on_read);
    }
  }
}

static void on_connected(uv_connect_t *request, int status) {
  struct link *link = request->handle->data;
  if (status < 0) {
    link_close(link);
    return;
  }
  link->is_connected = true;
  uv_tcp_nodelay(&link->client, 1);
  uv_tcp_nodelay(&link->server, 1);
  link_follow_cut(link);
}

static void on_client(uv_stream_t *listener, int status) {
  check(status, "accept a connection");
  struct proxy *proxy = listener->loop->data;
  struct link *link = g_rc_box_new0(struct link);
  uv_tcp_init(listener->loop, &link->client);
  uv_tcp_init(listener->loop, &link->server);
  link->client.data = link;
  link->server.data = g_rc_box_acquire(link);
  g_queue_push_tail(&proxy->links, link);
  proxy->most_links = MAX(proxy->most_links, proxy->links.length);
  check(uv_accept(listener, (uv_stream_t *)&link->client), "accept a connection");
  const struct sockaddr *target = (const struct sockaddr *)&proxy->target;
  check(uv_tcp_connect(&link->connecting, &link->server, target, on_connected), "connect");
}

static void on_command(uv_poll_t *poll, int status, int events) {
  (void)status, (void)events;
  struct proxy *proxy = poll->loop->data;
  char command;
  if (read(STDIN_FILENO, &command, 1) != 1) _exit(0);
  if (command == 'c' || command == 'm') {
    proxy->is_cut = command == 'c';
    for (GList *at = proxy->links.head; at != NULL; at = at->next) link_follow_cut(at->data);
  }
  while (command == 'd' && proxy->links.length > 0) link_close(g_queue_peek_head(&proxy->links));
  dprintf(STDOUT_FILENO, "%ld %u %u\n", proxy->round_trips, proxy->links.length, proxy->most_links);
}

int main(int argc, char **argv) {
  if (argc != 3) {
    g_printerr("usage: proxy TARGET_PORT ROUND_TRIP_MICROSECONDS\n");
    return 2;
  }
  (void)signal(SIGPIPE, SIG_IGN);
  struct proxy proxy = {
      .one_way_ns = strtoull(argv[2], NULL, 10) * 1000 / 2,
      .timer_fd = timerfd_create(CLOCK_MONOTONIC, 0),
  };
  check(proxy.timer_fd, "make a timer");
  uv_ip4_addr("127.0.0.1", (int)strtol(argv[1], NULL, 10), &proxy.target);
  uv_loop_t loop = {.data = &proxy};
  check(uv_loop_init(&loop), "make a loop");

  uv_poll_t timer, commands;
  check(uv_poll_init(&loop, &timer, proxy.timer_fd), "watch the timer");
  check(uv_poll_init(&loop, &commands, STDIN_FILENO), "watch standard input");
  uv_poll_start(&timer, UV_READABLE, on_timer);
  uv_poll_start(&commands, UV_READABLE, on_command);

  uv_tcp_t listener;
  struct sockaddr_in address;
  int size = sizeof address;
  uv_ip4_addr("127.0.0.1", 0, &address);
  uv_tcp_init(&loop, &listener);
  check(uv_tcp_bind(&listener, (struct sockaddr *)&address, 0), "bind a port");
  check(uv_listen((uv_stream_t *)&listener, SOMAXCONN, on_client), "listen");
  check(uv_tcp_getsockname(&listener, (struct sockaddr *)&address, &size), "read the port");
  dprintf(STDOUT_FILENO, "%d\n", ntohs(address.sin_port));
  return uv_run(&loop, UV_RUN_DEFAULT);
}
