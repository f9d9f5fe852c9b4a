import { testPromises, writeScripts } from "./promises.mjs";
import { Engine } from "./stage.mjs";

const engine = new Engine();
writeScripts(engine);
await engine.start();
await testPromises({ engine, url: engine.url });
