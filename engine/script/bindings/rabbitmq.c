/* jobs.native.rabbitmq: requests to a RabbitMQ queue. A message is a table with the fields of
 * struct rabbit_message. An endpoint is { url, queue, ca_file, timeout }, and has its own
 * connection. */
#include "library/broker.h"
#include "script/runtime/wait.h"

enum { ENDPOINT = 1, ACTION, MESSAGES, COUNT };

struct call {
  struct waiter waiter;
  GArray *messages; /* They are owned here until they are sent. */
  struct broker_call *sent;
};

static struct rabbit_options read_options(lua_State *L) {
  return (struct rabbit_options){
      field_bytes(L, ENDPOINT, "url").data, field_bytes(L, ENDPOINT, "queue").data,
      field_bytes(L, ENDPOINT, "ca_file").data, field_duration(L, ENDPOINT, "timeout", 0)};
}

/* check(endpoint) -> true | nil, message */
static int check(lua_State *L) {
  struct rabbit_options options = read_options(L);
  struct error err;
  struct rabbit *rabbit = rabbit_new(&options, &err);
  if (rabbit == NULL) return stack_push_failure(L, &err);
  rabbit_free(rabbit);
  lua_pushboolean(L, true);
  return 1;
}

static void close_broker(void *place) {
  g_clear_pointer((struct broker **)place, broker_close);
}

/* The upvalue keeps a pointer to each endpoint's broker for good, because the host refers to it. */
static struct broker *broker_of(lua_State *L) {
  struct executor *executor = host_executor(L);
  lua_pushvalue(L, ENDPOINT);
  if (lua_rawget(L, lua_upvalueindex(1)) == LUA_TNIL) {
    *(struct broker **)lua_newuserdatauv(L, sizeof(struct broker *), 0) = NULL;
    lua_pushvalue(L, ENDPOINT);
    lua_pushvalue(L, -2);
    lua_rawset(L, lua_upvalueindex(1));
  }
  struct broker **place = lua_touserdata(L, -1);
  if (*place != NULL) return *place;
  struct rabbit_options options = read_options(L);
  struct error err;
  *place = broker_open(executor_loop(executor), &options, &err);
  if (*place == NULL) host_raise(L, &err);
  host_on_close(host_of(L), close_broker, (void *)place);
  return *place;
}

static int end_call(lua_State *L) {
  struct call *call = lua_touserdata(L, 1);
  g_clear_pointer(&call->messages, g_array_unref);
  g_clear_pointer(&call->sent, broker_call_free);
  return 0;
}

static void wake(void *waiter) {
  waiter_wake(waiter);
}

static int return_result(lua_State *L, int status, lua_KContext unused) {
  struct error err;
  const struct rabbit_request *result =
      broker_call_result(((struct call *)lua_touserdata(L, -1))->sent, &err);
  if (result == NULL) return stack_push_failure(L, &err);
  if (result->action != RABBIT_TAKE) {
    lua_pushinteger(L, result->count);
    return 1;
  }
  list_push_new(L);
  for (guint i = 0; i < result->messages->len; i++) {
    const struct rabbit_message *message =
        &g_array_index(result->messages, struct rabbit_message, i);
    lua_createtable(L, 0, 5);
    if (message->id != 0) set_integer(L, "id", message->id);
    if (message->created != 0) set_integer(L, "created", message->created);
    set_integer(L, "connection_id", message->connection_id);
    set_integer(L, "tag", message->tag);
    set_bytes(L, "body", bytes_in(message->body));
    set_integer(L, "delivery_count", message->delivery_count);
    if (message->properties != NULL) set_bytes(L, "properties", bytes_in(message->properties));
    list_append(L);
  }
  return 1;
}

/* request(endpoint, action, messages, count) -> what was taken, or a count | nil, message */
static int request(lua_State *L) {
  static const char *const actions[] = {"publish", "take",  "ack",   "requeue",
                                        "check",   "count", "purge", NULL};
  struct rabbit_request wanted = {luaL_checkoption(L, ACTION, NULL, actions), NULL,
                                  luaL_optinteger(L, COUNT, 0)};
  luaL_checktype(L, MESSAGES, LUA_TTABLE);
  lua_settop(L, COUNT);
  struct broker *broker = broker_of(L);
  struct call *call = stack_push_closable(L, "jobs.BrokerCall", sizeof *call, end_call);
  call->messages = rabbit_messages_new();
  for (lua_Integer i = 1; lua_rawgeti(L, MESSAGES, i) == LUA_TTABLE; i++, lua_pop(L, 1)) {
    struct rabbit_message message = {field_integer(L, -1, "id"), field_integer(L, -1, "created"),
                                     field_integer(L, -1, "connection_id"),
                                     field_integer(L, -1, "tag")};
    if (wanted.action == RABBIT_PUBLISH) {
      struct bytes body = field_bytes(L, -1, "body");
      struct bytes properties = field_bytes(L, -1, "properties");
      message.body = g_bytes_new(body.data, body.size);
      if (properties.data != NULL)
        message.properties = g_bytes_new(properties.data, properties.size);
    }
    g_array_append_val(call->messages, message);
  }
  lua_pop(L, 1);
  wanted.messages = g_steal_pointer(&call->messages);
  call->sent = broker_send(broker, wanted, wake, &call->waiter);
  return wait_for(L, &call->waiter, return_result);
}

int module_rabbitmq(lua_State *L) {
  static const luaL_Reg functions[] = {{"check", check}, {"request", request}, {NULL, NULL}};
  luaL_newlibtable(L, functions);
  lua_newtable(L);
  luaL_setfuncs(L, functions, 1);
  return 1;
}
