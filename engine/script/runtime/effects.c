#include "script/runtime/effects.h"

#include "script/runtime/stack.h"

void effects_note(lua_State *L, struct job *job, const char *what) {
  if (job == NULL) return;
  struct job_facts *facts = job_facts(job);
  /* A function that does not take its job cannot park, and is spared the search for its line. */
  if (facts->effect != NULL || !consumer_options(facts->consumer)->handler_takes_job) return;
  bool has_place = stack_push_place(L);
  facts->effect = has_place ? g_strconcat(what, " at ", lua_tostring(L, -1), NULL) : g_strdup(what);
  lua_pop(L, has_place);
}
