#include "script/operation.h"

#include "io/transfer.h"

static const char operations_key = 0;

struct operations {
  lua_State *L;                /* the main thread */
  GQueue brief;                /* closed by the call that started them */
  GQueue lasting;              /* the few that the end of each job must look through */
  struct transfers *transfers; /* NULL while no worker is open */
};

static void end(lua_State *L, struct operation *operation) {
  if (operation->all == NULL) return;
  g_queue_unlink(operation->queue, &operation->link);
  operation->all = NULL;
  operation->type->free(g_steal_pointer(&operation->handle));
  waiter_wake(&operation->waiter); /* another job may be reading the same pipe */
  luaL_unref(L, LUA_REGISTRYINDEX, operation->keeper_ref);
}

static void end_all(void *context) {
  struct operations *all = context;
  while (!g_queue_is_empty(&all->brief)) end(all->L, g_queue_peek_head(&all->brief));
  while (!g_queue_is_empty(&all->lasting)) end(all->L, g_queue_peek_head(&all->lasting));
  g_clear_pointer(&all->transfers, transfers_free);
}

static struct operations *find_operations(lua_State *L) {
  lua_rawgetp(L, LUA_REGISTRYINDEX, &operations_key);
  struct operations *all = lua_touserdata(L, -1);
  lua_pop(L, 1);
  return all;
}

static struct operations *open_operations(lua_State *L) {
  struct worker *worker = host_worker(L);
  struct operations *all = find_operations(L);
  if (all == NULL) {
    all = lua_newuserdatauv(L, sizeof *all, 0);
    *all = (struct operations){.L = host_of(L)->L};
    lua_rawsetp(L, LUA_REGISTRYINDEX, &operations_key);
  }
  if (all->transfers == NULL) {
    all->transfers = transfers_new(worker_loop(worker));
    host_on_close(host_of(L), end_all, all);
  }
  return all;
}

struct operation *operation_push(lua_State *L, const struct operation_type *type) {
  struct operations *all = open_operations(L);
  struct job *job = host_job(host_of(L));
  struct operation *operation = lua_newuserdatauv(L, sizeof *operation, 0);
  *operation = (struct operation){.type = type,
                                  .queue = type->outlasts_call ? &all->lasting : &all->brief,
                                  .link.data = operation,
                                  .all = all,
                                  .job_serial = job != NULL ? job_facts(job)->serial : 0,
                                  .keeper_ref = LUA_NOREF};
  luaL_setmetatable(L, type->name);
  g_queue_push_tail_link(operation->queue, &operation->link);
  return operation;
}

static int release(lua_State *L) {
  struct operation *operation = lua_touserdata(L, 1);
  if (operation->keeper_ref == LUA_NOREF) end(L, operation);
  return 0;
}

void operation_declare(lua_State *L, const struct operation_type *type) {
  stack_push_metatable(L, type->name, release);
}

void operation_wake(void *context) {
  struct operation *operation = context;
  waiter_wake(&operation->waiter);
  /* libuv runs timers before it polls, and would otherwise sleep on news that a timer brought. */
  uv_stop(transfers_loop(operation->all->transfers));
}

void operation_keep(lua_State *L, int index) {
  struct operation *operation = lua_touserdata(L, index);
  lua_pushvalue(L, index);
  operation->keeper_ref = luaL_ref(L, LUA_REGISTRYINDEX);
}

void operations_end(lua_State *L, struct job *job) {
  struct operations *all = find_operations(L);
  for (GList *link = all != NULL ? all->lasting.head : NULL; link != NULL;) {
    struct operation *operation = link->data;
    link = link->next;
    if (operation->job_serial == job_facts(job)->serial) end(L, operation);
  }
}

struct transfers *operation_transfers(const struct operation *operation) {
  return operation->all->transfers;
}

int operation_fail(lua_State *L, const struct error *err) {
  if (err->kind == ERROR_INVALID) host_raise(L, err);
  return stack_push_failure(L, err);
}

static const char *whole_text(lua_State *L, struct bytes text, const char *what) {
  if (text.data == NULL || strlen(text.data) == text.size) return text.data;
  stack_refuse(L, "%s holds a zero byte", what);
}

const char *field_text(lua_State *L, int index, const char *name, const char *what) {
  return whole_text(L, field_bytes(L, index, name), what);
}

const char **field_texts(lua_State *L, int index, const char *name, const char *what) {
  size_t count = lua_getfield(L, index, name) == LUA_TTABLE ? lua_rawlen(L, -1) : 0;
  const char **texts = lua_newuserdatauv(L, (count + 1) * sizeof *texts, 0);
  for (size_t i = 0; i < count; i++) {
    lua_rawgeti(L, -2, (lua_Integer)i + 1);
    luaL_checktype(L, -1, LUA_TSTRING);
    texts[i] = whole_text(L, stack_check_bytes(L, -1), what);
    lua_pop(L, 1);
  }
  texts[count] = NULL;
  lua_remove(L, -2);
  return texts;
}
