/* jobs.native.intake: what the store and the engine do for the backends outside them. */
#include "executor/intake.h"

#include "core/claim.h"
#include "core/ending.h"
#include "script/runtime/host.h"

/* feed(queue, the consumer that polls its backend) */
static int feed(lua_State *L) {
  const struct executor *executor = host_executor(L);
  intakes_add(executor_intakes(executor), host_check_consumer(L, executor, 1),
              host_check_consumer(L, executor, 2));
  return 0;
}

/* vacancy(queue) -> how many items to fetch */
static int vacancy(lua_State *L, struct store *store) {
  lua_pushinteger(L, consumer_vacancy(host_check_consumer(L, host_of(L)->executor, 1)));
  return 1;
}

/* lease(id, seconds) -> the token of a lease on that item, or nothing if it is not waiting */
static int lease(lua_State *L, struct store *store) {
  int64_t expires_us = host_time_after(L, 2);
  int64_t token = claim_one_by_hand(store, luaL_checkinteger(L, 1), expires_us);
  if (token == 0) return 0;
  lua_pushinteger(L, token);
  return 1;
}

/* bury(id, token, reason, the consumer's options): makes a leased item dead */
static int bury(lua_State *L, struct store *store) {
  struct policy policy = host_read_policy(L, 4);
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

int module_intake(lua_State *L) {
  static const luaL_Reg functions[] = {{"feed", feed}, {NULL, NULL}};
  static const struct store_call store_calls[] = {{"vacancy", vacancy, ACCESS_READ},
                                                  {"lease", lease, ACCESS_WRITE},
                                                  {"bury", bury, ACCESS_WRITE},
                                                  {NULL}};
  luaL_newlib(L, functions);
  host_add_store_calls(L, store_calls);
  return 1;
}
