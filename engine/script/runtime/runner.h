/* runner.h: runs an executor's jobs as Lua coroutines. */
#pragma once

#include "script/runtime/host.h"

struct runner runner_of(struct host *host);

/* Makes the function at `index` the consumer's handler, and the one above it, unless nil, its
 * backoff. A handler gets the payload, the list of them for a chunk, or an ad-hoc job's argument,
 * which is a reference in the registry; and then the job. */
struct consumer *runner_add_consumer(lua_State *L, const char *queue,
                                     struct consumer_options *options, int index);

/* Pushes the error at `index` as text. A table without __tostring is shown as JSON, for which
 * `text` is an empty buffer. It raises if there can be no such JSON. */
void runner_push_message(lua_State *L, int index, GString *text);

/* A message handler that notes where an error arose, for when it is raised again further up. */
int runner_note_traceback(lua_State *L);
/* Raises the error at index 1. If that fails the job, the text at index 2 is its traceback. */
int runner_raise_with_traceback(lua_State *L);

/* The registry has a function under this name that calls the handler for an item with notes. It
 * gets the handler, its two arguments, and the notes by their names, or nil if they have to be
 * read. */
#define RUNNER_REPLAY "jobs.replay"

/* The `job` that a handler gets. It outlives the job itself. Its user values are its item's key,
 * and what lua/jobs/workflow/run.lua knows of this run. */
#define JOB_HANDLE "jobs.Job"
struct job_handle {
  int64_t serial;
  const struct consumer *consumer;
  struct claimed_item item;
  int64_t attempt;
};
/* The job behind the handle at index 1. It raises unless that is the one that is executing. */
struct job *runner_check_job(lua_State *L);
