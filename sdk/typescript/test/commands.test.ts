import assert from "node:assert/strict";
import { after, test } from "node:test";

import { Sandbox, type ExecOptions } from "immure";

import { eventually, sh, tree } from "./support.js";

const box = await Sandbox.create({ env: { SHARED: "s" }, keep: "nothing" });
after(() => box.close());

test("a command gets its input, variables and directory", async () => {
  const input = new Uint8Array([0, 255, 104, 105]).subarray(1);
  const script = "cat; echo $SHARED $OWN $(pwd) >&2; exit 3";
  const ran = await box.exec(sh(script), { input, env: { OWN: "o" }, cwd: "/tmp" });
  assert.deepEqual([ran.code, ran.stdout, ran.stderr], [3, "\ufffdhi", "s o /tmp\n"]);
  assert.deepEqual([...ran.stdoutBytes], [...input]);
  const cut = await box.exec(["seq", "1000"], { maxOutput: 4 });
  assert.deepEqual([cut.stdout, cut.truncated], ["1\n2\n", true]);
});

test("a result tells a status from a timeout and from a refusal", async () => {
  const own = await box.exec(sh("exit 124"));
  const late = await box.exec(["sleep", "600"], { timeout: 0.05 });
  const absent = await box.exec(["no-such-program"]);
  assert.deepEqual(
    [own, late, absent].map((ran) => [ran.code, ran.outcome, ran.timedOut, ran.error?.code]),
    [
      [124, "exited", false, undefined],
      [124, "deadline", true, undefined],
      [127, "refused", false, "ENOENT"],
    ],
  );
});

test("a mistaken call is refused, and never run without its limit", async () => {
  const refused = { name: "ImmureError", kind: "invalid_input", remedy: /./ };
  await assert.rejects(box.exec("true" as unknown as string[]), refused);
  await assert.rejects(box.exec(["true"], { timeout: NaN }), refused);
  await assert.rejects(box.exec(["true"], { timeOut: 1 } as ExecOptions), refused);
  await assert.rejects(box.exec(["true"], { input: Buffer.alloc(97 << 20) }), {
    kind: "limit_exceeded",
  });
  assert.equal((await box.exec(["true"])).code, 0);
});

test("an abort and a close each end the whole tree", async () => {
  const { command, count } = tree();
  const abort = new AbortController();
  const running = box.exec(command, { signal: abort.signal });
  await eventually(() => count() === 2);
  abort.abort();
  await assert.rejects(running, { name: "AbortError" });
  await eventually(() => count() === 0);
  {
    await using started = await box.start(command);
    await assert.rejects(started.read({ signal: AbortSignal.timeout(20) }), {
      name: "TimeoutError",
    });
    await eventually(() => count() === 2);
  }
  await eventually(() => count() === 0);
});

test("a process streams, and writes keep their order", async () => {
  const cat = await box.start(["cat"]);
  const blocks = ["a", "b"].map((letter) => letter.repeat(700_000));
  const writing = Promise.all([...blocks.map((block) => cat.write(block)), cat.closeInput()]);
  let echoed = "";
  for await (const { data } of cat) echoed += data.toString();
  await writing;
  assert.ok(echoed === blocks.join(""));
  assert.equal((await cat.wait()).code, 0);
  await cat.kill();
});

test("a terminal is resized and signalled", async () => {
  const script = `until [ "$(stty size)" = "40 90" ]; do sleep 0.02; done; printf wide >&2; exec cat`;
  const shell = await box.start(sh(script), { terminal: [24, 80] });
  await shell.resize(40, 90);
  assert.deepEqual(await shell.read(), { stream: "stdout", data: Buffer.from("wide") });
  await shell.signal("SIGTERM");
  assert.equal((await shell.wait()).signal, 15);
});
