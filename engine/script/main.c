/* main.c: the program. It starts Lua and hands the arguments to jobs.cli. */
#include <fcntl.h>
#include <lauxlib.h>
#include <lualib.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "script/embedded.h"

enum { WANTED_FILES = 8192 };

/* The usual limit of 1,024 is less than a full set of connections takes, or a few hundred jobs that
 * each run a program. */
static void allow_more_files(void) {
  struct rlimit files;
  if (getrlimit(RLIMIT_NOFILE, &files) != 0 || files.rlim_cur >= WANTED_FILES) return;
  files.rlim_cur = files.rlim_max < WANTED_FILES ? files.rlim_max : WANTED_FILES;
  setrlimit(RLIMIT_NOFILE, &files);
}

/* A socket that got the number of a closed standard stream would be sent the log, and libuv aborts
 * rather than close such a number. Each is opened the wrong way round, so using it still fails. */
static void occupy_closed_streams(void) {
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
    if (fcntl(fd, F_GETFD) < 0) (void)open("/dev/null", fd == STDIN_FILENO ? O_WRONLY : O_RDONLY);
  }
}

static void end_by_signal(int number) {
  (void)raise(number); /* This ends a forked process, which has inherited the handler. */
  _exit(128 + number);
}

/* The kernel discards any signal that the first process of a container does not handle. */
static void stay_stoppable_as_init(void) {
  if (getpid() != 1) return;
  static const int signals[] = {SIGTERM, SIGINT, SIGHUP, SIGQUIT};
  struct sigaction action = {.sa_handler = end_by_signal, .sa_flags = SA_RESETHAND | SA_NODEFER};
  for (size_t i = 0; i < sizeof signals / sizeof *signals; i++)
    sigaction(signals[i], &action, NULL);
}

static int run_command(lua_State *L) {
  char **arguments = lua_touserdata(L, 1);
  luaL_openlibs(L);
  embedded_install(L);
  lua_getglobal(L, "require");
  lua_pushliteral(L, "jobs.cli.main");
  lua_call(L, 1, 1);
  lua_newtable(L);
  for (int i = 1; arguments[i] != NULL; i++) {
    lua_pushstring(L, arguments[i]);
    lua_rawseti(L, -2, i);
  }
  lua_call(L, 1, 1);
  return 1;
}

int main(int count, char **arguments) {
  /* Both are better met as a failed write, which says what happened. */
  (void)signal(SIGPIPE, SIG_IGN);
  (void)signal(SIGXFSZ, SIG_IGN);
  occupy_closed_streams();
  allow_more_files();
  stay_stoppable_as_init();
  lua_State *L = count > 0 ? luaL_newstate() : NULL;
  if (L == NULL) return 1;
  lua_pushcfunction(L, run_command);
  lua_pushlightuserdata(L, arguments);
  int status = 1;
  if (lua_pcall(L, 1, 1, 0) == LUA_OK) {
    status = (int)lua_tointeger(L, -1);
  } else {
    (void)fprintf(stderr, "luajobs: %s\n", lua_tostring(L, -1));
  }
  lua_close(L);
  return status;
}
