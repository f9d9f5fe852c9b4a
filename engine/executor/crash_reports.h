/* crash_reports.h: ending the items of a sibling process that has died.
 *
 * A process keeps the items of its executing job in its status page (status.h). When it dies, or is
 * killed for missing a deadline, its supervisor copies that culprit into a crash report. The
 * supervisor opens no store, so it sends the report to its other processes until one confirms it.
 * That one charges the culprit's items a crash, or an attempt if a deadline was missed, and hands
 * back all else that the dead process held, at no cost. An ending affects only items that the dead
 * process still holds, so storing a report twice does no harm.
 * executor_report_crash adds a report. */
#pragma once

#include "executor/executor.h"

GArray *crash_reports_new(void);
/* A report may call the user's backoff function, so on the watchdog's thread these find none. */
bool crash_reports_are_due(const struct executor *executor);
void crash_reports_store(struct executor *executor);
/* Tells the supervisor, once they have been committed. */
void crash_reports_confirm(struct executor *executor);
