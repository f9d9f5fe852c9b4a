#include "script/runtime/runner.h"

#include <assert.h>

#include "core/message.h"
#include "script/codecs/json.h"
#include "script/codecs/payload.h"
#include "script/runtime/activity.h"
#include "script/runtime/replay.h"
#include "script/runtime/wait.h"

#define MOST_SPARE_THREADS 1024
#define SPARED_INTERRUPTS 12 /* These take about 200 ms, well before the supervisor would kill. */
#define BACKOFF_INSTRUCTIONS 10000000

/* Keys in the registry. A job's coroutine is kept there under its own address, and a consumer's
 * backoff function under the consumer's. */
static const char noted_error_key = 0;
static const char noted_traceback_key = 0;

struct consumer *runner_add_consumer(lua_State *L, const char *queue,
                                     struct consumer_options *options, int index) {
  struct executor *executor = host_executor(L);
  luaL_checktype(L, index, LUA_TFUNCTION);
  const struct consumer *earlier = executor_find_consumer(executor, queue);
  if (earlier != NULL) luaL_unref(L, LUA_REGISTRYINDEX, consumer_options(earlier)->handler);
  lua_Debug function;
  lua_pushvalue(L, index);
  lua_getinfo(L, ">u", &function);
  options->handler_takes_job = function.nparams > 1 || function.isvararg;
  lua_pushvalue(L, index);
  options->handler = luaL_ref(L, LUA_REGISTRYINDEX);
  struct consumer *consumer = executor_add_consumer(executor, queue, options);
  lua_pushvalue(L, index + 1);
  lua_rawsetp(L, LUA_REGISTRYINDEX, consumer);
  return consumer;
}

static void push_data(lua_State *L, const struct job_facts *facts) {
  const struct prefetch *prefetch = facts->prefetch;
  if (prefetch == NULL) {
    lua_rawgeti(L, LUA_REGISTRYINDEX, facts->script_ref);
  } else if (consumer_options(facts->consumer)->chunk == 0) {
    payload_decode(L, prefetch_payload(prefetch, PREFETCHED(prefetch, facts->first)));
  } else {
    lua_createtable(L, (int)facts->count, 0);
    for (size_t i = 0; i < facts->count; i++) {
      payload_decode(L, prefetch_payload(prefetch, PREFETCHED(prefetch, facts->first + i)));
      lua_rawseti(L, -2, (lua_Integer)i + 1);
    }
  }
}

static void push_handle(lua_State *L, const struct job_facts *facts) {
  struct job_handle *handle = lua_newuserdatauv(L, sizeof *handle, 2);
  *handle = (struct job_handle){facts->serial, facts->consumer, facts->item, facts->attempt};
  luaL_setmetatable(L, JOB_HANDLE);
  if (facts->prefetch == NULL || facts->item.key_size == 0) return;
  /* A job that starts again has a buffer of its own, in which its item is at another offset. */
  struct bytes key = prefetch_key(facts->prefetch, PREFETCHED(facts->prefetch, facts->first));
  lua_pushlstring(L, key.data, key.size);
  lua_setiuservalue(L, -2, 1);
}

struct job *runner_check_job(lua_State *L) {
  const struct job_handle *handle = luaL_testudata(L, 1, JOB_HANDLE);
  struct job *job = host_job(host_of(L));
  if (handle != NULL && job != NULL && job_facts(job)->serial == handle->serial) return job;
  stack_refuse(L, handle == NULL ? "call a job's methods with a colon, as in job:fail(reason)"
                                 : "this job is not the one that is running");
}

static void push_notes(lua_State *L, const struct job_facts *facts) {
  if (facts->item.notes_size == UNREAD_NOTES) {
    lua_pushnil(L);
    return;
  }
  lua_newtable(L);
  assert(facts->prefetch != NULL); /* Only a claimed item has notes. */
  struct bytes rest = {facts->prefetch->payloads->str + facts->item.notes_offset,
                       facts->item.notes_size};
  while (rest.size > 0) {
    for (int i = 0; i < 2; i++) {
      struct bytes text = message_take_bytes(&rest);
      lua_pushlstring(L, text.data, text.size);
    }
    lua_rawset(L, -3);
  }
}

/* An error's __tostring is user code, and could wait, which would commit the failed job's writes.
 */
static void fail_before_describing(struct job *job) {
  job_fail(job, bytes_of("the job failed with an error that cannot be shown"), (struct bytes){0});
}

void runner_push_message(lua_State *L, int index, GString *text) {
  if (lua_istable(L, index) && luaL_getmetafield(L, index, "__tostring") == LUA_TNIL) {
    json_encode(L, index, text, false);
    lua_pushlstring(L, text->str, text->len);
  } else {
    luaL_tolstring(L, index, NULL);
  }
}

/* (host, result) */
static int keep_result(lua_State *L) {
  struct host *host = lua_touserdata(L, 1);
  GString *result = host_buffer(host);
  payload_encode(L, 2, result);
  job_set_result(host_job(host), bytes_in_string(result));
  return 0;
}

/* The stack holds the host, and then the handler's two results. */
static int take_results(lua_State *L, int status, lua_KContext unused) {
  struct host *host = lua_touserdata(L, 1);
  struct job *job = host_job(host);
  if (lua_isnil(L, 2) && lua_isnil(L, 3)) return 0;
  /* This is the rule of is_failure in mistake.lua. A duplicate's `false, id` is no failure. */
  bool has_message = lua_type(L, 3) == LUA_TSTRING || lua_istable(L, 3) || lua_isuserdata(L, 3);
  if (lua_isnil(L, 2) || (!lua_toboolean(L, 2) && has_message)) {
    fail_before_describing(job);
    runner_push_message(L, 3, host_buffer(host));
    job_fail(job, stack_check_bytes(L, -1), (struct bytes){0});
  } else if (job_wants_result(job)) {
    keep_result(L);
  } else if (job_has_history(job)) { /* A record can do without a result such as a file. */
    lua_pushcfunction(L, keep_result);
    lua_insert(L, 1);
    lua_pcall(L, 3, 0, 0);
  }
  return 0;
}

static int call_handler(lua_State *L) {
  const struct job_facts *facts = job_facts(host_job(lua_touserdata(L, 1)));
  const struct consumer_options *options = consumer_options(facts->consumer);
  /* An ad-hoc job may have been abandoned by now, and one that restarts may be out of time. */
  if (facts->prefetch == NULL || facts->restarts > 0) wait_check_stop(L);
  if (facts->item.notes_size > 0 && options->chunk == 0) {
    lua_getfield(L, LUA_REGISTRYINDEX, RUNNER_REPLAY);
    lua_rawgeti(L, LUA_REGISTRYINDEX, options->handler);
    push_data(L, facts);
    push_handle(L, facts);
    push_notes(L, facts);
    lua_callk(L, 4, 2, 0, take_results);
    return take_results(L, LUA_OK, 0);
  }
  lua_rawgeti(L, LUA_REGISTRYINDEX, options->handler);
  push_data(L, facts);
  if (options->handler_takes_job) push_handle(L, facts);
  lua_callk(L, 1 + options->handler_takes_job, 2, 0, take_results);
  return take_results(L, LUA_OK, 0);
}

static lua_State *take_thread(struct host *host) {
  GPtrArray *spares = host->spare_threads;
  if (spares->len > 0) return g_ptr_array_steal_index_fast(spares, spares->len - 1);
  lua_State *thread = lua_newthread(host->L);
  lua_sethook(thread, NULL, 0, 0);
  lua_rawsetp(host->L, LUA_REGISTRYINDEX, thread);
  return thread;
}

static void drop_thread(struct host *host, lua_State *thread) {
  lua_pushnil(host->L);
  lua_rawsetp(host->L, LUA_REGISTRYINDEX, thread);
}

int runner_note_traceback(lua_State *L) {
  lua_rawgetp(L, LUA_REGISTRYINDEX, &noted_error_key);
  if (!lua_rawequal(L, 1, -1)) {
    lua_pushvalue(L, 1);
    lua_rawsetp(L, LUA_REGISTRYINDEX, &noted_error_key);
    stack_push_traceback(L, L, 1);
    lua_rawsetp(L, LUA_REGISTRYINDEX, &noted_traceback_key);
  }
  lua_settop(L, 1);
  return 1;
}

int runner_raise_with_traceback(lua_State *L) {
  lua_settop(L, 2);
  lua_rawsetp(L, LUA_REGISTRYINDEX, &noted_traceback_key);
  lua_pushvalue(L, 1);
  lua_rawsetp(L, LUA_REGISTRYINDEX, &noted_error_key);
  return lua_error(L);
}

/* (error, coroutine) -> message, traceback */
static int describe_error(lua_State *L) {
  runner_push_message(L, 1, host_buffer(host_of(L)));
  lua_rawgetp(L, LUA_REGISTRYINDEX, &noted_error_key);
  bool was_noted = !lua_isnil(L, 1) && lua_rawequal(L, 1, -1);
  lua_pop(L, 1);
  if (was_noted) {
    lua_rawgetp(L, LUA_REGISTRYINDEX, &noted_traceback_key);
  } else {
    stack_push_traceback(L, lua_touserdata(L, 2), 0);
  }
  lua_pushnil(L);
  lua_rawsetp(L, LUA_REGISTRYINDEX, &noted_error_key);
  return 2;
}

static void record_error(struct host *host, struct job *job, lua_State *thread) {
  lua_State *L = host->L;
  int top = lua_gettop(L);
  fail_before_describing(job);
  lua_pushcfunction(L, describe_error);
  lua_pushvalue(thread, -1);
  lua_xmove(thread, L, 1);
  lua_pushlightuserdata(L, thread);
  if (lua_pcall(L, 2, 2, 0) == LUA_OK) {
    job_fail(job, stack_check_bytes(L, -2), stack_check_bytes(L, -1));
  }
  lua_settop(L, top);
}

/* Unwinding closes the job's to-be-closed variables. One that raises after an ending that the job
 * chose may have left its work half done, so that is a failure too. */
static void unwind(struct host *host, struct job *job, lua_State *thread, int status) {
  if (status == LUA_YIELD) {
    lua_settop(thread, 0);
    lua_pushliteral(thread, "attempt to yield from outside a coroutine");
  }
  if (!job_is_ending(job)) record_error(host, job, thread);
  const void *cause = lua_topointer(thread, -1);
  host->can_yield = false;
  if (lua_resetthread(thread) != LUA_OK && job_keeps_writes(job) &&
      lua_topointer(thread, -1) != cause) {
    record_error(host, job, thread);
  }
}

static void resume(void *context, struct job *job) {
  struct host *host = context;
  struct job_facts *facts = job_facts(job);
  lua_State *thread = facts->script;
  int count = 0;
  if (thread == NULL) {
    facts->script = thread = take_thread(host);
    lua_pushcfunction(thread, call_handler);
    lua_pushlightuserdata(thread, host);
    count = 1;
  }
  host->running = thread;
  host->can_yield = true;
  host->spared_interrupts = 0;
  int status = lua_resume(thread, NULL, count, &count);
  bool waits = host->is_yielding;
  host->is_yielding = false;
  if (!waits && status != LUA_OK) unwind(host, job, thread, status);
  host->running = NULL;
  if (waits) return;
  activities_end(host->L, job);
  if (status == LUA_OK && host->spare_threads->len < MOST_SPARE_THREADS) {
    g_ptr_array_add(host->spare_threads, thread);
  } else {
    drop_thread(host, thread);
  }
}

static void release(void *host, struct job *job) {
  luaL_unref(((struct host *)host)->L, LUA_REGISTRYINDEX, job_facts(job)->script_ref);
}

/* Interrupts keep coming while an overdue job unwinds, and would cut its __close handlers short. */
static void check_stop(lua_State *L, lua_Debug *unused) {
  struct host *host = host_of(L);
  const struct job *job = host_job(host);
  lua_sethook(L, NULL, 0, 0);
  if (job != NULL && job_is_ending(job) && host->spared_interrupts++ < SPARED_INTERRUPTS) return;
  wait_check_stop(L);
}

/* lua_sethook is the one function of Lua's that a signal handler may call. */
static void interrupt(void *context) {
  lua_State *running = ((struct host *)context)->running;
  if (running != NULL) lua_sethook(running, check_stop, LUA_MASKCOUNT | LUA_MASKRET, 1);
}

static void stop_backoff(lua_State *L, lua_Debug *unused) {
  luaL_error(L, "it takes too long");
}

/* Lua has wrapped the user's function, so it returns seconds or raises. */
static int64_t backoff(void *context, const struct consumer *consumer, int64_t attempt) {
  struct host *host = context;
  lua_State *thread = take_thread(host);
  int64_t delay_us = -1;
  if (lua_rawgetp(thread, LUA_REGISTRYINDEX, consumer) == LUA_TFUNCTION) {
    lua_pushinteger(thread, attempt);
    lua_sethook(thread, stop_backoff, LUA_MASKCOUNT, BACKOFF_INSTRUCTIONS);
    bool was_busy = host->is_busy;
    host->is_busy = true;
    if (lua_pcall(thread, 1, 1, 0) == LUA_OK) {
      delay_us = stack_duration(thread, -1, -1);
    } else {
      log_format(&host->log, LOG_ERROR, "the backoff of \"%s\" failed, so the default is used: %s",
                 consumer_queue(consumer),
                 lua_isstring(thread, -1) ? lua_tostring(thread, -1) : "?");
    }
    host->is_busy = was_busy;
    lua_sethook(thread, NULL, 0, 0);
  }
  lua_settop(thread, 0);
  g_ptr_array_add(host->spare_threads, thread);
  return delay_us;
}

struct runner runner_of(struct host *host) {
  return (struct runner){host, resume, release, replay_call, interrupt, backoff};
}
