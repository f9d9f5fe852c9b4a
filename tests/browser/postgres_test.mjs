// Two engines share a PostgreSQL store, and nginx sends each request to the next of them.

import { testPromises, writeScripts } from "./promises.mjs";
import { Engine, Postgres } from "./stage.mjs";

const postgres = await new Postgres().start();
const engine = new Engine(postgres.url);
writeScripts(engine);
await engine.start(2);
await testPromises({ engine, url: await engine.proxy(), postgres });
