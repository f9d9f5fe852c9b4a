#include "io/child.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "io/launch.h"
#include "io/poller.h"
#include "io/timeout.h"

enum { INPUT, OUTPUT, ERRORS, STREAMS };
enum { DYING_MS = 100 };

/* Our end of a pipe. */
struct stream {
  struct child *child;
  int fd;
  struct poller *poller; /* It is NULL if there is no pipe, or it has been closed. */
  GString *bytes;        /* It holds what is yet to be written, or what has been captured. */
};

struct child {
  char *name;
  struct launch launch;
  int64_t started_us;
  struct poller *exit;
  struct timeout *timeout;
  void (*changed)(void *context); /* It is NULL after child_free. */
  void *context;

  struct stream streams[STREAMS];
  int input_reader; /* The child's end stays open here, so that no write raises SIGPIPE. */
  size_t written;
  bool closing;
  enum child_output output;
  size_t capture_limit;

  bool ended;
  int status;
  bool failed;
  struct error error;
};

static void close_stream(struct stream *stream) {
  g_clear_pointer(&stream->poller, poller_close);
}

/* The tether names the group itself and not its number, so this is safe after the leader has been
 * reaped, when the number may be another's. */
static void kill_group(struct child *child) {
  for (int i = 0; i < 2; i++) {
    if (child->launch.tether[i] >= 0) close(child->launch.tether[i]);
    child->launch.tether[i] = -1;
  }
  if (!child->ended) kill(child->launch.pid, SIGKILL); /* It may have left its group. */
}

/* Input */

static void write_input(struct child *child) {
  struct stream *input = &child->streams[INPUT];
  GString *bytes = input->bytes;
  ssize_t count = write(input->fd, bytes->str + child->written, bytes->len - child->written);
  if (count > 0) child->written += (size_t)count;
  if (child->written == bytes->len) {
    g_string_truncate(bytes, 0);
    child->written = 0;
  }
  poller_want(input->poller, bytes->len > 0 ? UV_WRITABLE : 0);
  if (bytes->len == 0 && child->closing) close_stream(input);
}

static void on_writable(void *context, int fd, int events) {
  struct child *child = ((struct stream *)context)->child;
  write_input(child);
  if (!child_is_writing(child)) child->changed(child->context);
}

bool child_write(struct child *child, struct bytes bytes) {
  struct stream *input = &child->streams[INPUT];
  if (input->poller == NULL || child->closing) return false;
  g_string_append_len(input->bytes, bytes.data, (gssize)bytes.size);
  write_input(child);
  return true;
}

bool child_is_writing(const struct child *child) {
  return child->streams[INPUT].poller != NULL && child->streams[INPUT].bytes->len > 0;
}

void child_close_pipes(struct child *child) {
  child->closing = true;
  if (!child_is_writing(child)) close_stream(&child->streams[INPUT]);
  if (child->output == CHILD_STREAM) close_stream(&child->streams[OUTPUT]);
}

/* Output */

/* Takes what the pipe holds now and no more, so that a fast writer cannot keep the loop here.
 * Returns whether there was any. */
static bool capture(struct stream *stream) {
  struct child *child = stream->child;
  int size = 0;
  if (child->failed || ioctl(stream->fd, FIONREAD, &size) != 0 || size == 0) return false;
  size_t captured = child->streams[OUTPUT].bytes->len + child->streams[ERRORS].bytes->len;
  if (captured + (size_t)size > child->capture_limit) {
    child->failed = true;
    kill_group(child);
    return error_set(&child->error, ERROR_OUTSIDE,
                     "its output is over the limit of %zu bytes; raise max_size",
                     child->capture_limit);
  }
  size_t start = stream->bytes->len;
  g_string_set_size(stream->bytes, start + (size_t)size);
  ssize_t count = read(stream->fd, stream->bytes->str + start, (size_t)size);
  g_string_truncate(stream->bytes, start + (size_t)MAX(count, 0));
  return true;
}

static void on_readable(void *context, int fd, int events) {
  struct stream *stream = context;
  struct child *child = stream->child;
  if (child->output == CHILD_STREAM) {
    poller_want(stream->poller, 0);
    child->changed(child->context);
  } else if (!capture(stream)) {
    close_stream(stream);
  }
}

ssize_t child_read(struct child *child, char *buffer, size_t size) {
  struct stream *output = &child->streams[OUTPUT];
  if (output->poller == NULL) return 0;
  ssize_t count = read(output->fd, buffer, size);
  if (count < 0) poller_want(output->poller, UV_READABLE);
  if (count == 0) close_stream(output);
  return count;
}

/* Life */

/* These were killed and given up, but have yet to die. The loop frees each as it does. */
static _Thread_local GSList *dying;

static void on_timeout(void *context) {
  struct child *child = context;
  if (!child->failed) timeout_explain(child->timeout, &child->error);
  child->failed = true;
  kill_group(child);
}

static void on_exited(void *context, int fd, int events) {
  struct child *child = context;
  if (waitpid(child->launch.pid, &child->status, WNOHANG) != child->launch.pid) {
    child->failed = true;
    error_set(&child->error, ERROR_OUTSIDE, "cannot tell how it ended: %s", g_strerror(errno));
  }
  child->ended = true;
  g_clear_pointer(&child->exit, poller_close);
  if (child->changed == NULL) {
    dying = g_slist_remove(dying, child);
    g_free(child);
    return;
  }

  /* If the group is empty, this only closes the tether. */
  if (kill(-child->launch.pid, 0) != 0) kill_group(child);
  timeout_start(child->timeout, NEVER);
  close_stream(&child->streams[INPUT]);
  /* All that it wrote is in the pipes, whose end a program left in the background would put off. */
  for (int i = OUTPUT; i <= ERRORS && child->output == CHILD_CAPTURE; i++) {
    if (child->streams[i].poller != NULL) capture(&child->streams[i]);
    close_stream(&child->streams[i]);
  }
  child->changed(child->context);
}

static bool open_pipes(struct child *child, uv_loop_t *loop, const struct child_options *options,
                       int theirs[STREAMS], struct error *err) {
  const bool piped[STREAMS] = {options->pipe_input, options->output != CHILD_INHERIT,
                               options->output == CHILD_CAPTURE};
  for (int i = 0; i < STREAMS; i++) {
    int ends[2];
    if (!piped[i]) continue;
    if (pipe2(ends, O_CLOEXEC) != 0) return error_set(err, ERROR_OUTSIDE, "%s", g_strerror(errno));
    struct stream *stream = &child->streams[i];
    theirs[i] = ends[i == INPUT ? 0 : 1];
    stream->fd = ends[i == INPUT ? 1 : 0];
    stream->poller = poller_new(loop, stream->fd, i == INPUT ? on_writable : on_readable, stream);
    if (i != INPUT && options->output == CHILD_CAPTURE) poller_want(stream->poller, UV_READABLE);
  }
  return true;
}

struct child *child_start(uv_loop_t *loop, const struct child_options *options,
                          void (*changed)(void *context), void *context, struct error *err) {
  struct child *child = g_new(struct child, 1);
  *child = (struct child){.name = g_strdup(options->arguments[0]),
                          .started_us = clock_steady_us(),
                          .changed = changed,
                          .context = context,
                          .output = options->output,
                          .capture_limit = options->capture_limit};
  for (int i = 0; i < STREAMS; i++) {
    child->streams[i] = (struct stream){.child = child, .bytes = g_string_new(NULL)};
  }

  int theirs[STREAMS] = {-1, -1, -1};
  bool started = open_pipes(child, loop, options, theirs, err) &&
                 launch_program(options, theirs, &child->launch, err);
  child->input_reader = theirs[INPUT];
  if (theirs[OUTPUT] >= 0) close(theirs[OUTPUT]);
  if (theirs[ERRORS] >= 0) close(theirs[ERRORS]);
  if (!started) {
    error_prefix(err, "cannot run %s", child->name);
    child_free(child);
    return NULL;
  }

  child->exit = poller_new(loop, child->launch.pidfd, on_exited, child);
  poller_want(child->exit, UV_READABLE);
  child->timeout = timeout_new(loop, on_timeout, child);
  timeout_start(child->timeout, options->timeout_us);
  return child;
}

bool child_has_ended(const struct child *child) {
  return child->ended;
}

void child_block(const struct child *child, int64_t duration_us) {
  if (child->ended) return;
  poll(&(struct pollfd){child->launch.pidfd, POLLIN}, 1, (int)(duration_us / MILLISECOND));
}

bool child_left_others(const struct child *child) {
  return child->launch.tether[0] >= 0;
}

bool child_result(const struct child *child, struct child_result *result, struct error *err) {
  assert(child->ended);
  if (child->failed) {
    *err = child->error;
    return error_prefix(err, "%s", child->name);
  }
  const GString *output = child->streams[OUTPUT].bytes;
  const GString *errors = child->streams[ERRORS].bytes;
  *result =
      (struct child_result){.code = WEXITSTATUS(child->status),
                            .signal = WIFSIGNALED(child->status) ? WTERMSIG(child->status) : 0,
                            .output = {output->str, output->len},
                            .errors = {errors->str, errors->len},
                            .started_us = child->started_us};
  return true;
}

void child_free(struct child *child) {
  if (child == NULL) return;
  if (child->exit != NULL || child->ended) kill_group(child);
  timeout_free(child->timeout);
  for (int i = 0; i < STREAMS; i++) {
    close_stream(&child->streams[i]);
    g_string_free(child->streams[i].bytes, TRUE);
  }
  if (child->input_reader >= 0) close(child->input_reader);
  g_free(child->name);
  child->changed = NULL;
  if (child->exit == NULL) {
    g_free(child);
  } else if (poll(&(struct pollfd){child->launch.pidfd, POLLIN}, 1, DYING_MS) == 1) {
    on_exited(child, child->launch.pidfd, UV_READABLE);
  } else {
    dying = g_slist_prepend(dying, child); /* It is stuck in the kernel, or the machine is busy. */
  }
}
