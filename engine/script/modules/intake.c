/* jobs.native.intake: what the store and the engine do for the backends outside them. */
#include "run/intake.h"

#include "core/ending.h"
#include "script/wait.h"
#include "store/owners.h"

#define SENDING "jobs.Sending"

static struct lane *check_lane(lua_State *L, int index) {
  struct lane *lane = worker_find_lane(host_of(L)->worker, luaL_checkstring(L, index));
  luaL_argcheck(L, lane != NULL, index, "no such lane");
  return lane;
}

/* feed(queue, the lane of its looks) */
static int feed(lua_State *L) {
  host_worker(L);
  lane_feed(check_lane(L, 1), check_lane(L, 2));
  return 0;
}

/* vacancy(queue) -> how many items to fetch */
static int vacancy(lua_State *L, struct store *store) {
  lua_pushinteger(L, lane_vacancy(check_lane(L, 1)));
  return 1;
}

/* hold(id, lease) -> the token of a claim on that item, which was pushed in this transaction */
static int hold(lua_State *L, struct store *store) {
  int64_t expires_us = store_now_us(store) + stack_duration(L, 2, 0);
  struct span span;
  if (!item_single_out(store, luaL_checkinteger(L, 1), &span)) return 0;
  span.owner = store_new_owner_id(store);
  item_move(store, &span, ITEM_CLAIMED, expires_us);
  lua_pushinteger(L, span.owner);
  return 1;
}

/* bury(id, token, reason, has_on_dead): makes a held item dead */
static int bury(lua_State *L, struct store *store) {
  struct policy policy = {.has_on_dead = lua_toboolean(L, 4)};
  struct ending ending = {.ids = {luaL_checkinteger(L, 1), 1},
                          .owner = luaL_checkinteger(L, 2),
                          .policy = &policy,
                          .outcome = OUTCOME_DEAD};
  struct bytes reason = stack_check_bytes(L, 3);
  ending.message = g_bytes_new(reason.data, reason.size);
  item_end(store, &ending);
  ending_clear(&ending);
  return 0;
}

struct sending {
  struct job *job;
  struct waiter waiter;
  bool is_done;
  struct error err;
};

static int end_sending(lua_State *L) {
  struct sending *sending = lua_touserdata(L, 1);
  g_clear_pointer(&sending->job, job_abandon);
  return 0;
}

static void note_ending(void *context, enum outcome outcome, struct bytes message) {
  struct sending *sending = context;
  sending->job = NULL;
  sending->is_done = outcome == OUTCOME_DONE;
  if (message.data == NULL) message = bytes_of("it was stopped, and its writes were undone");
  error_set(&sending->err, ERROR_OUTSIDE, "%.*s", (int)message.size, message.data);
  waiter_wake(&sending->waiter);
}

static int return_ending(lua_State *L, int status, lua_KContext unused) {
  const struct sending *sending = lua_touserdata(L, -1);
  if (!sending->is_done) return stack_push_failure(L, &sending->err);
  lua_pushboolean(L, true);
  return 1;
}

/* run(lane, value) -> true | nil, message: calls the lane's handler as a job, and waits for it */
static int run(lua_State *L) {
  struct worker *worker = host_worker(L);
  struct errand errand = {.lane = check_lane(L, 1), .ended = note_ending, .is_quiet = true};
  struct sending *sending = errand.context = lua_newuserdatauv(L, sizeof *sending, 0);
  *sending = (struct sending){0};
  luaL_setmetatable(L, SENDING);
  lua_toclose(L, -1);
  lua_pushvalue(L, 2);
  errand.argument = luaL_ref(L, LUA_REGISTRYINDEX);
  sending->job = worker_send(worker, &errand);
  return wait_for(L, &sending->waiter, return_ending);
}

int module_intake(lua_State *L) {
  static const luaL_Reg functions[] = {{"feed", feed}, {"run", run}, {NULL, NULL}};
  static const struct verb verbs[] = {{"vacancy", vacancy, ACCESS_READ},
                                      {"hold", hold, ACCESS_WRITE},
                                      {"bury", bury, ACCESS_WRITE},
                                      {NULL}};
  luaL_newmetatable(L, SENDING);
  luaL_setfuncs(L, (const luaL_Reg[]){{"__close", end_sending}, {"__gc", end_sending}, {0}}, 0);
  luaL_newlib(L, functions);
  host_add_verbs(L, verbs);
  return 1;
}
