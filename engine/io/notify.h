/* notify.h: tells a service manager how the engine is, as sd_notify(3) describes. */
#pragma once

struct notifier;

/* Returns NULL, which the other functions accept, unless NOTIFY_SOCKET is set. Removes that
 * variable, so that no program which a job starts speaks for the engine. */
struct notifier *notifier_new(void);
void notifier_free(struct notifier *notifier);

/* Only the first line of `status` is sent. */
void notify_ready(struct notifier *notifier, const char *status);
void notify_reloading(struct notifier *notifier);
void notify_stopping(struct notifier *notifier);
