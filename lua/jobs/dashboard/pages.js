// Every page. To add one, write its module and give it a line here.
//
// `list` answers #/section, and `one` answers #/section/name. Each is an async function of the query
// and the name, which returns elements, and is called again at every refresh. A section with a
// `title` is in the menu; one with `under` lights up that entry instead.
import { batchesPage, batchPage } from "./batches.js";
import { deadPage } from "./dead.js";
import { historyPage } from "./history.js";
import { itemPage } from "./item.js";
import { locksPage } from "./locks.js";
import { overviewPage } from "./overview.js";
import { queuePage } from "./queue.js";
import { queuesPage } from "./queues.js";
import { runningPage } from "./running.js";
import { schedulePage, schedulesPage } from "./schedules.js";
import { searchPage } from "./search.js";
import { taskPage, tasksPage } from "./tasks.js";

export const PAGES = [
  { section: "", title: "Overview", list: overviewPage },
  { section: "queues", title: "Queues", list: queuesPage, one: queuePage },
  { section: "items", under: "queues", one: itemPage },
  { section: "running", title: "Running", list: runningPage },
  { section: "dead", title: "Dead", list: deadPage },
  { section: "history", title: "History", list: historyPage },
  { section: "batches", title: "Batches", list: batchesPage, one: batchPage },
  { section: "tasks", title: "Tasks", list: tasksPage, one: taskPage },
  { section: "schedules", title: "Schedules", list: schedulesPage, one: schedulePage },
  { section: "locks", title: "Locks", list: locksPage },
  { section: "search", list: searchPage },
];
