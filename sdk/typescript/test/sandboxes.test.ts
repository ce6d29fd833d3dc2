import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { Client, Sandbox, type Options } from "immure";

import { eventually, project, scratch, server, sh, tree } from "./support.js";

const ownState = () => ({ ...process.env, IMMURE_HOME: join(scratch(), "state") });

test("a sandbox is forked, reviewed, applied and resumed", async () => {
  const checkout = project();
  await using box = await Sandbox.create({ checkout, labels: { task: checkout } });
  await box.exec(sh("echo one >file; git add file; git commit -qm One"));
  const { number: checkpoint } = await box.checkpoint();
  await box.write("file", "two\n");
  await using twin = await box.fork({ checkpoint, keep: "nothing" });
  assert.equal(await twin.readText("file"), "one\n");
  const listed = await Sandbox.list({ labels: { task: checkout } });
  assert.deepEqual(listed, [await box.info(), await twin.info()]);
  assert.equal((await box.checkpoints()).length, 1);

  const [change] = await box.diff();
  assert.deepEqual(
    [change?.path, change?.heldBack, change?.patch?.includes("+two")],
    ["file", null, true],
  );
  assert.deepEqual((await box.apply(["file"], { dryRun: true })).changed, ["file"]);
  assert.ok(!existsSync(join(checkout, "file")));
  await box.apply();
  assert.equal(readFileSync(join(checkout, "file"), "utf8"), "two\n");
  assert.deepEqual((await box.undo()).restored, ["file"]);
  const { tip } = await box.branch("theirs");
  assert.ok(Object.values((await box.fetch()).refs).includes(tip));

  assert.ok((await box.close()).kept);
  await using resumed = await Sandbox.resume(box.id);
  assert.equal(await resumed.readText("file"), "two\n");
  await resumed.stop();
  await assert.rejects(resumed.destroy(), { kind: "unapplied_work" });
  await resumed.destroy({ force: true });
});

test("by default it has none of the caller's files", async () => {
  const [before, checkout] = [process.cwd(), project()];
  process.chdir(checkout);
  await using box = await Sandbox.create().finally(() => {
    process.chdir(before);
  });
  await assert.rejects(box.stat(join(checkout, "README.md")), { code: "ENOENT" });
  await assert.rejects(Sandbox.create({ writeableRoot: true } as Options), {
    kind: "invalid_input",
  });
});

test("grants are given, asked for and revoked", async () => {
  const [allowed, asked] = [await server(), await server()];
  await using box = await Sandbox.create({ allow: [allowed], ask: true });
  const get = async (host: string) => (await box.exec(["curl", "-s", `http://${host}/`])).stdout;
  assert.equal(await get(allowed), "hello");
  const [{ id } = assert.fail()] = await box.revokeAll();
  assert.match(await get(allowed), /grant_revoked/);
  assert.equal((await box.renew(id, { maxBytes: "1MiB" }))[0]?.maxBytes, 1 << 20);

  const answers = (async () => [await get(asked), await get(asked)])();
  let count = 0;
  for await (const { event } of box.events()) {
    if (event !== "asked") continue;
    const [question = assert.fail()] = await box.questions();
    await (count++ ? box.approve(question.id) : box.deny(question.id));
    if (count === 2) break;
  }
  assert.deepEqual(
    (await answers).map((answer) => answer === "hello"),
    [false, true],
  );
  const [given = assert.fail()] = await box.grant({ allow: [asked], expires: "1h" });
  await box.revoke(given.id);
  assert.equal((await box.grants()).at(-1)?.state, "revoked");
  assert.equal((await box.receipts())[1]?.refusal, "grant_revoked");
});

test("a worker is reached, followed and waited for", async () => {
  const serve =
    "require('http').createServer((_, r) => r.end('inside', () => process.exit(3))).listen(7000, () => console.log('up'))";
  await using box = await Sandbox.create({
    command: [process.execPath, "-e", serve],
    policy: process.execPath.startsWith("/usr/")
      ? {}
      : { filesystem: { read: [process.execPath] } },
  });
  await eventually(async () => (await box.logs()).stdout.includes("up"));
  const [worker, port] = [await (await Sandbox.open(box.id)).attach(), await box.publish(7000)];
  assert.deepEqual((await box.info()).ports, { 7000: port });
  assert.equal(await (await fetch(`http://127.0.0.1:${port}/`)).text(), "inside");
  assert.equal((await worker.wait()).code, 3);
  assert.equal((await box.wait()).state, "settled");
});

test("a program that ends or is killed leaves nothing", async () => {
  for (const isKilled of [false, true]) {
    const [{ command, count }, env] = [tree(), ownState()];
    const program = `import { Sandbox } from "immure";
      await (await Sandbox.create()).start(${JSON.stringify(command)}); process.stdin.resume();`;
    const child = spawn(process.execPath, ["--input-type=module", "-e", program], {
      env,
      detached: true,
    });
    await eventually(() => count() === 2);
    if (isKilled) process.kill(-(child.pid ?? assert.fail()), "SIGKILL");
    else child.stdin.end();
    assert.deepEqual(await once(child, "exit"), isKilled ? [null, "SIGKILL"] : [0, null]);
    await using client = new Client({ env });
    await eventually(async () => !count() && !(await Sandbox.list({ client, all: true })).length);
  }
});

test("the death of the server fails what waits, and gc clears the rest", async () => {
  const env = ownState();
  await using box = await Sandbox.create({ client: new Client({ env }) });
  const waiting = assert.rejects(box.wait(), { kind: "unreachable", cause: /SIGKILL/ });
  process.kill(
    ((await box.evidence()) as { supervisor: { pid: number } }).supervisor.pid,
    "SIGKILL",
  );
  await waiting;
  await assert.rejects(box.exec(["true"]), { kind: "unreachable" });
  await using client = new Client({ env });
  assert.deepEqual((await Sandbox.gc({ client })).removed, [box.id]);
});

test("a program that is not immure is reported", async () => {
  for (const [executable, kind] of [
    ["/no/such/immure", "unsupported"],
    ["false", "unreachable"],
    ["echo", "unreachable"],
  ]) {
    await using client = new Client({ executable });
    await assert.rejects(Sandbox.create({ client }), { kind, remedy: /./ });
  }
});
