/* policy.h: how often an item is tried, and how long it waits between attempts. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The options of a worker that bear on its endings. */
struct policy {
  int64_t attempts;
  int64_t member_attempts; /* This replaces `attempts` for the members of a batch. */
  int64_t keep_us;         /* 0 to remove what is done */
  bool has_on_dead;
  bool has_history; /* An item that is done or dead leaves a record. */
};

/* Whether a failure of that attempt, counted from 1, is the last. Ask it for each item, since the
 * items of one chunk may be on different attempts. */
bool policy_gives_up(const struct policy *policy, int64_t attempt, bool is_member);

/* The delay after that attempt, for a worker with no backoff of its own. It is partly random. */
int64_t policy_default_backoff_us(int64_t attempt);
