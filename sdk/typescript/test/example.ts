// The example of the manual, with a server on loopback for the host that it allows.

import assert from "node:assert/strict";

import { Sandbox } from "immure";

import { server } from "./support.js";

const [image, host, source] = [process.argv[2], await server(), "print(6 * 7)"];
const get = ["python3", "-c", `import urllib.request as web; web.urlopen("http://${host}/")`];

await using box = await Sandbox.create({ image, user: "root", writableRoot: true, allow: [host] });
await box.write("/app/task.py", source);
const result = await box.exec(["python3", "/app/task.py"], { timeout: 60 });
assert.deepEqual([result.code, result.stdout, result.timedOut], [0, "42\n", false]);
await using twin = await box.fork();
assert.equal((await box.exec(get)).code, 0);
await box.revokeAll();
assert.match((await box.exec(get)).stderr, /403/);

assert.equal(await twin.readText("/app/task.py"), source);
assert.equal((await twin.exec(["id", "-u"])).stdout, "0\n");
assert.equal((await twin.exec(["id", "-un"], { user: "dev" })).stdout, "dev\n");
await assert.rejects(twin.write("/app/task.py/below", ""), { code: "ENOTDIR" });
console.log("the example ran with", import.meta.resolve("immure"));
