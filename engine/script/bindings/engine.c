/* jobs.native.engine: the supervisor, and what its processes say to it. */
#include <unistd.h>

#include "script/runtime/host.h"
#include "script/runtime/memory.h"
#include "supervisor/control_socket.h"
#include "supervisor/health.h"
#include "supervisor/supervisor.h"

static void push_snapshot(lua_State *L, const struct snapshot *snapshot) {
  lua_createtable(L, 0, 2);
  set_text(L, "dir", snapshot->dir);
  lua_newtable(L);
  GHashTableIter files;
  g_hash_table_iter_init(&files, snapshot->files);
  for (void *path, *text; g_hash_table_iter_next(&files, &path, &text);) {
    set_bytes(L, path, bytes_in(text));
  }
  lua_setfield(L, -2, "files");
}

/* snapshot(dir) -> { dir, files } | nil, message */
static int snapshot(lua_State *L) {
  struct error err;
  struct snapshot *taken = snapshot_take(luaL_checkstring(L, 1), NULL, &err);
  if (taken == NULL) return stack_push_failure(L, &err);
  push_snapshot(L, taken);
  snapshot_unref(taken);
  return 1;
}

/* Runs in the forked process, which the Lua function at index 2 ends with os.exit. */
static void run_process(void *context, const struct process_setup *setup) {
  lua_State *L = context;
  struct host *host = host_of(L);
  struct supervisor_link link;
  supervisor_link_open(&link, setup);
  host->supervisor = &link;
  lua_pushvalue(L, 2);
  lua_createtable(L, 0, 4);
  set_integer(L, "engine", setup->engine);
  set_integer(L, "supervisor", setup->supervisor);
  set_boolean(L, "is_canary", setup->is_canary);
  set_boolean(L, "is_helper", setup->is_helper);
  set_text(L, "inherited_address", setup->inherited_address);
  push_snapshot(L, setup->snapshot);
  lua_setfield(L, -2, "snapshot");
  lua_pcall(L, 1, 0, 0);
  log_format(&host->log, LOG_ERROR, "%s", lua_tostring(L, -1));
  _exit(1);
}

/* supervise({ dir, watches, is_service, is_endless }, function(process)) -> exit status | nil,
 * message */
static int supervise(lua_State *L) {
  struct host *host = host_of(L);
  luaL_argcheck(L, host->executor == NULL, 1, "a store must not be open across a fork");
  struct supervisor_options options = {field_bytes(L, 1, "dir").data,
                                       field_boolean(L, 1, "watches"),
                                       field_boolean(L, 1, "is_service"),
                                       field_boolean(L, 1, "is_endless"),
                                       host->log,
                                       run_process,
                                       L};
  int status;
  GString *refusal = host_buffer(host);
  if (supervisor_run(&options, &status, refusal)) {
    lua_pushinteger(L, status);
    return 1;
  }
  luaL_pushfail(L);
  lua_pushstring(L, refusal->str);
  return 2;
}

static struct supervisor_link *check_link(lua_State *L) {
  struct supervisor_link *link = host_of(L)->supervisor;
  if (link == NULL) luaL_error(L, "this process has no supervisor");
  return link;
}

static int refuse(lua_State *L) {
  supervisor_link_refuse(check_link(L), luaL_checkstring(L, 1));
  return 0;
}

/* loaded{ processes, shutdown_timeout, memory_limit, listen, connections, predecessor }
 * -> the address that the engine listens on, and whether this process is to serve it */
static int loaded(lua_State *L) {
  struct supervisor_link *link = check_link(L);
  struct engine_settings settings = {field_integer(L, 1, "processes"),
                                     field_duration(L, 1, "shutdown_timeout", 0),
                                     field_integer(L, 1, "memory_limit"), host_of(L)->log};
  const char *listen = field_bytes(L, 1, "listen").data;
  if (listen != NULL) g_strlcpy(settings.listen, listen, sizeof settings.listen);
  settings.connections = field_integer(L, 1, "connections");
  settings.predecessor = field_integer(L, 1, "predecessor");
  /* This comes first, so that the store shows the engine as alive all through a reload. */
  executor_owner(host_executor(L), &(struct error){0});
  supervisor_link_attach(link, host_executor(L), &settings);
  memory_guard(L, settings.memory_limit, link->setup.process_status);
  lua_pushstring(L, link->address[0] != '\0' ? link->address : NULL);
  lua_pushboolean(L, link->listener >= 0);
  return 2;
}

/* say("declared"), say("reload", ticket), say("finished", exit status), say("stored", number) */
static int say(lua_State *L) {
  static const char *const names[] = {"declared", "reload", "finished", "stored", NULL};
  static const enum message_kind kinds[] = {MESSAGE_DECLARED, MESSAGE_RELOAD, MESSAGE_FINISHED,
                                            MESSAGE_STORED};
  supervisor_link_say(check_link(L), kinds[luaL_checkoption(L, 1, NULL, names)],
                      luaL_optinteger(L, 2, 0));
  return 0;
}

/* next_reload() -> { number, ticket, error } | nothing */
static int next_reload(lua_State *L) {
  struct message outcome;
  if (!supervisor_link_take_reload(check_link(L), &outcome)) return 0;
  lua_createtable(L, 0, 3);
  set_integer(L, "number", outcome.number);
  set_integer(L, "ticket", outcome.ticket);
  set_text(L, "error", outcome.text);
  return 1;
}

/* memo(bytes?) -> what the engine's processes last noted */
static int memo(lua_State *L) {
  struct engine_status *engine_status = check_link(L)->setup.engine_status;
  struct bytes note = stack_optional_bytes(L, 1);
  luaL_argcheck(L, note.size <= sizeof engine_status->memo, 1, "too long");
  if (note.data != NULL)
    memcpy(engine_status->memo, note.data, engine_status->memo_size = note.size);
  lua_pushlstring(L, engine_status->memo, engine_status->memo_size);
  return 1;
}

/* helpers(count?) -> how many have yet to end. Ask for some only while there are none. */
static int helpers(lua_State *L) {
  const struct supervisor_link *link = check_link(L);
  if (!lua_isnone(L, 1)) {
    link->setup.engine_status->helpers = luaL_checkinteger(L, 1);
    supervisor_link_say(link, MESSAGE_HELP, 0);
  }
  lua_pushinteger(L, link->setup.engine_status->helpers);
  return 1;
}

/* order() -> "work", "retire" or "halt": the last order that the supervisor gave to all */
static int order(lua_State *L) {
  static const char *const names[] = {
      [ORDER_WORK] = "work", [ORDER_RETIRE] = "retire", [ORDER_HALT] = "halt"};
  lua_pushstring(L, names[check_link(L)->setup.engine_status->order]);
  return 1;
}

/* trouble() -> what is wrong with this process's engine, or nil */
static int trouble(lua_State *L) {
  lua_pushstring(L, health_trouble(check_link(L)->setup.engine_status));
  return 1;
}

/* trouble_of(engine) -> the same of another engine on this host */
static int trouble_of(lua_State *L) {
  struct message answer = {0};
  if (!control_socket_ask(luaL_checkinteger(L, 1), &answer, NULL)) {
    lua_pushliteral(L, "its supervisor does not answer");
  } else {
    lua_pushstring(L, answer.text[0] != '\0' ? answer.text : NULL);
  }
  return 1;
}

/* is_short_of_servers() -> whether no other server process is free, and none may be added */
static int is_short_of_servers(lua_State *L) {
  const struct supervisor_link *link = host_of(L)->supervisor;
  lua_pushboolean(L, link != NULL && link->setup.process_status->order == ORDER_WORK &&
                         link->setup.engine_status->order == ORDER_WORK &&
                         link->setup.engine_status->is_short_of_servers);
  return 1;
}

int module_engine(lua_State *L) {
  static const luaL_Reg functions[] = {{"snapshot", snapshot},
                                       {"supervise", supervise},
                                       {"refuse", refuse},
                                       {"loaded", loaded},
                                       {"say", say},
                                       {"next_reload", next_reload},
                                       {"memo", memo},
                                       {"helpers", helpers},
                                       {"order", order},
                                       {"trouble", trouble},
                                       {"trouble_of", trouble_of},
                                       {"is_short_of_servers", is_short_of_servers},
                                       {NULL, NULL}};
  luaL_newlib(L, functions);
  return 1;
}
