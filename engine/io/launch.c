#include "io/launch.h"

#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <signal.h>
#include <spawn.h>
#include <sys/pidfd.h>
#include <sys/wait.h>
#include <unistd.h>

static char **environment_for(const struct child_options *options) {
  static const char *const secrets[] = {"LUAJOBS_TOKEN", "LUAJOBS_PUSH_TOKEN", "LUAJOBS_STORE"};
  char **environment = g_get_environ();
  for (size_t i = 0; i < G_N_ELEMENTS(secrets); i++) {
    environment = g_environ_unsetenv(environment, secrets[i]);
  }
  for (const char *const *change = options->environment; change && *change; change++) {
    const char *equals = strchrnul(*change, '=');
    g_autofree char *name = g_strndup(*change, (size_t)(equals - *change));
    environment = *equals == '=' ? g_environ_setenv(environment, name, equals + 1, TRUE)
                                 : g_environ_unsetenv(environment, name);
  }
  return environment;
}

/* Unlike the fork in uv_spawn, posix_spawn costs the same however much memory this process has.
 * Returns 0 or an errno. */
static int spawn(const struct child_options *options, const int streams[3], pid_t *pid) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int i = 0; i < 3; i++) {
    if (streams[i] >= 0) posix_spawn_file_actions_adddup2(&actions, streams[i], i);
  }
  if (streams[0] < 0) posix_spawn_file_actions_addopen(&actions, 0, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addclosefrom_np(&actions, 3);
  if (options->directory) posix_spawn_file_actions_addchdir_np(&actions, options->directory);

  sigset_t signals;
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);

  g_auto(GStrv) environment = environment_for(options);
  int status = posix_spawnp(pid, options->arguments[0], &actions, &attributes,
                            (char *const *)options->arguments, environment);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return status;
}

/* When one end of a pipe closes, Linux signals the owner of the other, and lets us choose both the
 * signal and a process group as that owner. This process holds both ends, so however it dies, the
 * kernel kills the group. PR_SET_PDEATHSIG would reach the child but not the child's children. */
static bool tie(int end, pid_t group) {
  return fcntl(end, F_SETOWN, -group) == 0 && fcntl(end, F_SETSIG, SIGKILL) == 0 &&
         fcntl(end, F_SETFL, O_ASYNC) == 0;
}

static int spawn_tied(const struct child_options *options, const int streams[3],
                      struct launch *launch) {
  int status = spawn(options, streams, &launch->pid);
  if (status != 0) return status;
  if (tie(launch->tether[0], launch->pid) && tie(launch->tether[1], launch->pid)) {
    launch->pidfd = pidfd_open(launch->pid, 0);
    if (launch->pidfd >= 0) return 0;
  }
  status = errno;
  kill(-launch->pid, SIGKILL);
  TEMP_FAILURE_RETRY(waitpid(launch->pid, NULL, 0));
  return status;
}

bool launch_program(const struct child_options *options, const int streams[3],
                    struct launch *launch, struct error *err) {
  if (options->directory != NULL && !g_file_test(options->directory, G_FILE_TEST_IS_DIR)) {
    return error_set(err, ERROR_OUTSIDE, "there is no directory %s", options->directory);
  }
  if (pipe2(launch->tether, O_CLOEXEC) != 0) {
    return error_set(err, ERROR_OUTSIDE, "%s", g_strerror(errno));
  }
  int status = spawn_tied(options, streams, launch);
  if (status == 0) return true;
  close(launch->tether[0]);
  close(launch->tether[1]);
  return error_set(err, ERROR_OUTSIDE, "%s", g_strerror(status));
}
