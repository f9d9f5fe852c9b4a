/* jobs.native.workflow: an item's notes, parking, signals and permits. Lua has checked the
 * arguments. The times of calls are in microseconds here, as they are in the notes. */
#include "core/children.h"
#include "core/signals.h"
#include "core/throttle.h"
#include "core/view/items.h"
#include "executor/locks.h"
#include "script/runtime/effects.h"
#include "script/runtime/items.h"
#include "script/runtime/pushes.h"
#include "script/runtime/runner.h"

/* now() */
static int now(lua_State *L) {
  lua_pushinteger(L, executor_now_us(host_executor(L)));
  return 1;
}

/* is_remote() -> whether a read of the store costs a round trip */
static int is_remote(lua_State *L) {
  lua_pushboolean(L, executor_has_remote_store(host_executor(L)));
  return 1;
}

/* note_effect(what) */
static int note_effect(lua_State *L) {
  effects_note(L, host_job(host_of(L)), luaL_checkstring(L, 1));
  return 0;
}

/* swap_effect(job, effect) -> the job's first effect so far, which this replaces */
static int swap_effect(lua_State *L) {
  struct job_facts *facts = job_facts(runner_check_job(L));
  const char *next = luaL_optstring(L, 2, NULL);
  lua_pushstring(L, facts->effect);
  g_free(facts->effect);
  facts->effect = g_strdup(next);
  return 1;
}

/* check_parking(job, the method's name) -> the job's first effect, and whether its item was claimed
 * by hand. It raises if this job cannot park, or not now. */
static int check_parking(lua_State *L) {
  struct job *job = runner_check_job(L);
  const struct job_facts *facts = job_facts(job);
  const char *refusal = NULL;
  if (facts->item.id == 0 || consumer_queue(facts->consumer)[0] == '@') {
    refusal = "here: only a worker's job can park; push an item for a worker that does this";
  } else if (consumer_options(facts->consumer)->chunk > 0) {
    refusal = "with \"chunk\": the items of one job cannot park together";
  } else if (job_transaction(job)->user_depth > 0) {
    refusal = "inside jobs.transaction or jobs.state.update: a job cannot park there";
  } else if (locks_are_held_by(executor_locks(host_executor(L)), job)) {
    refusal = "while the job holds a lock that is not persistent: parking would free it";
  } else if (job_is_ending(job)) {
    refusal = "once the job has ended";
  }
  if (refusal != NULL) stack_refuse(L, "%s cannot be used %s", luaL_checkstring(L, 2), refusal);
  lua_pushstring(L, facts->effect);
  lua_pushboolean(L, job_outcome(job)->ending.keeps_claim);
  return 2;
}

static int unwind(lua_State *L) {
  lua_pushliteral(L, "the job has ended");
  return lua_error(L);
}

/* kill(job, message): never returns. The item is dead, without the job's last writes. */
static int kill_item(lua_State *L) {
  struct job *job = runner_check_job(L);
  const char *message = luaL_checkstring(L, 2);
  if (!job_is_forced(job)) job_force(job, OUTCOME_DEAD, message);
  stack_push_traceback(L, L, 1);
  job_trace(job, stack_check_bytes(L, -1));
  return unwind(L);
}

/* keep(): what the job has written stands, however it ends. Unlike a wait, this lets no job run. */
static int keep(lua_State *L) {
  struct error err;
  if (!executor_prepare_wait(host_executor(L), &err)) host_raise(L, &err);
  return 0;
}

/* A call is a table of { note, subject, number, since, due, count, per, ticket }. */
static struct parking read_call(lua_State *L, int index) {
  return (struct parking){.note = field_bytes(L, index, "note"),
                          .subject = field_bytes(L, index, "subject"),
                          .number = field_integer(L, index, "number"),
                          .since_us = field_integer(L, index, "since"),
                          .due_us = field_integer(L, index, "due"),
                          .count = field_integer(L, index, "count"),
                          .per_us = field_integer(L, index, "per"),
                          .ticket = field_integer(L, index, "ticket")};
}

enum { JOB = 1, KIND, CALL, PAYLOADS, POSITIONS, OPTIONS, HAS_EACH, ORDER };

static void add_children(lua_State *L, struct park_request *request, int64_t parent) {
  const struct host *host = host_of(L);
  size_t count = pushes_count(host);
  struct item model = push_item_new(executor_store(host->executor), request->parking.subject.data,
                                    (struct bytes){0});
  model.pushed_order = pushes_read_order(L, ORDER);
  model.parent = parent;
  model.flags = FLAG_IS_AWAITED;
  bool has_each = lua_toboolean(L, HAS_EACH);
  char unused[UNIQUE_SIZE];
  if (!has_each) pushes_read_options(L, OPTIONS, &model, unused);
  model.key = park_request_copy(request, model.key);

  request->children = g_array_sized_new(false, false, sizeof model, (guint)count);
  for (size_t i = 0; i < count; i++, lua_settop(L, ORDER)) {
    struct item child = model;
    child.payload = park_request_copy(request, pushes_payload(host, i));
    lua_rawgeti(L, POSITIONS, (lua_Integer)i + 1);
    child.position = lua_tointeger(L, -1);
    if (has_each) {
      lua_rawgeti(L, OPTIONS, (lua_Integer)i + 1);
      pushes_read_options(L, lua_gettop(L), &child, unused);
      child.key = park_request_copy(request, child.key);
    }
    g_array_append_val(request->children, child);
  }
}

/* park(job, kind, call, payloads, their positions, options, has_each, order): never returns. The
 * arguments from the payloads on are for children, and the last three are as for a push. */
static int park(lua_State *L) {
  struct job *job = runner_check_job(L);
  lua_settop(L, ORDER);
  struct parking parking = read_call(L, CALL);
  parking.kind = luaL_checkoption(L, KIND, NULL, parking_kind_names);
  if (parking.kind == PARKED_FOR_CHILDREN) {
    pushes_begin(L);
    if (lua_rawlen(L, POSITIONS) > 1) {
      pushes_add_all(L, PAYLOADS, OPTIONS, lua_toboolean(L, HAS_EACH));
    } else { /* The payload of job:call may be nil, which no list has. */
      lua_rawgeti(L, PAYLOADS, 1);
      pushes_add(L, lua_gettop(L), false);
      lua_pop(L, 1);
    }
  }
  if (job_is_ending(job)) return unwind(L);

  job_choose(job, OUTCOME_DELAYED, (struct bytes){0}, 0, false);
  struct park_request *request = job_outcome(job)->ending.park_request = park_request_new();
  parking.note = park_request_copy(request, parking.note);
  parking.subject = park_request_copy(request, parking.subject);
  request->parking = parking;
  if (parking.kind == PARKED_FOR_CHILDREN) add_children(L, request, job_facts(job)->item.id);
  return unwind(L);
}

static void set_note(void *L, const struct note *note) {
  lua_pushlstring(L, note->name.data, note->name.size);
  lua_pushlstring(L, note->value.data, note->value.size);
  lua_rawset(L, -3);
}

/* notes(id) -> each note's bytes by its name */
static int notes(lua_State *L, struct store *store) {
  int64_t id = luaL_checkinteger(L, 1);
  lua_newtable(L);
  view_notes(store, id, set_note, L);
  return 1;
}

/* Calls a function that writes a note, with the id of the job's item in place of the job. */
static int call_for_item(lua_State *L, const struct store_call *store_call) {
  struct claimed_item *item = &job_facts(runner_check_job(L))->item;
  item->flags |= FLAG_HAS_NOTES;
  lua_pushinteger(L, item->id);
  lua_replace(L, 1);
  return host_call(L, store_call);
}

static int write_note(lua_State *L, struct store *store) {
  item_set_note(store, lua_tointeger(L, 1), stack_check_bytes(L, 2), stack_optional_bytes(L, 3));
  return 0;
}

/* set_note(job, name, bytes or nil) */
static int change_note(lua_State *L) {
  access_expect_steps(host_executor(L));
  enum access access = lua_isnoneornil(L, 3) ? ACCESS_APPEND : ACCESS_ADD;
  return call_for_item(L, &(struct store_call){NULL, write_note, access, true});
}

static int take_early_signal(lua_State *L, struct store *store) {
  struct parking parking = read_call(L, 2);
  GString *note = host_buffer(host_of(L));
  if (!signal_take(store, lua_tointeger(L, 1), &parking, note)) return 0;
  lua_pushlstring(L, note->str, note->len);
  return 1;
}

/* take_signal(job, call) -> the note that it has stored, if a signal was there */
static int take_signal(lua_State *L) {
  static const struct store_call call = {NULL, take_early_signal, ACCESS_WRITE, true};
  return call_for_item(L, &call);
}

/* has_signal(names, one to a line) */
static int has_signal(lua_State *L, struct store *store) {
  lua_pushboolean(L, signal_is_kept(store, stack_check_bytes(L, 1)));
  return 1;
}

/* signal(name, the data's bytes, keep in seconds) */
static int send_signal(lua_State *L, struct store *store) {
  signal_send(store, stack_check_bytes(L, 1), stack_check_bytes(L, 2), stack_duration(L, 3, 0));
  return 0;
}

/* take_permit(the limit's line, count, per, the date of the item's permit) -> whether it may go */
static int take_permit(lua_State *L, struct store *store) {
  struct rate rate = {luaL_checkinteger(L, 2), luaL_checkinteger(L, 3)};
  lua_pushboolean(L, throttle_take(store, stack_check_bytes(L, 1), rate, luaL_optinteger(L, 4, 0)));
  return 1;
}

/* find_ahead(parent, queue, key, order) -> the id that children_find_ahead gives, or nothing */
static int find_ahead(lua_State *L, struct store *store) {
  int64_t id = children_find_ahead(store, luaL_checkinteger(L, 1), luaL_checkstring(L, 2),
                                   stack_optional_bytes(L, 3), pushes_read_order(L, 4));
  lua_pushinteger(L, id);
  return id != 0;
}

/* children(id, limit) -> the first that a parked item still waits for, with their latest errors */
static int children(lua_State *L, struct store *store) {
  int64_t id = luaL_checkinteger(L, 1);
  guint limit = (guint)luaL_checkinteger(L, 2);
  struct selection *found = items_push_selection(L);
  view_children(store, id, limit, found);
  list_push_new(L);
  items_append(L, store, found, &(int64_t){1 << 20});
  return 1;
}

int module_workflow(lua_State *L) {
  static const luaL_Reg functions[] = {{"now", now},
                                       {"is_remote", is_remote},
                                       {"note_effect", note_effect},
                                       {"swap_effect", swap_effect},
                                       {"check_parking", check_parking},
                                       {"kill", kill_item},
                                       {"keep", keep},
                                       {"park", park},
                                       {"set_note", change_note},
                                       {"take_signal", take_signal},
                                       {NULL, NULL}};
  static const struct store_call store_calls[] = {{"notes", notes, ACCESS_PEEK},
                                                  {"has_signal", has_signal, ACCESS_PEEK},
                                                  {"signal", send_signal, ACCESS_APPEND},
                                                  {"take_permit", take_permit, ACCESS_APPEND, true},
                                                  {"find_ahead", find_ahead, ACCESS_PEEK},
                                                  {"children", children, ACCESS_READ},
                                                  {NULL}};
  luaL_newlib(L, functions);
  host_add_store_calls(L, store_calls);
  lua_pushliteral(L, FAILURE_NOTES);
  lua_setfield(L, -2, "FAILURE_NOTES");
  return 1;
}
