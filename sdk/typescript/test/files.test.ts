import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { createReadStream, createWriteStream, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { pipeline } from "node:stream/promises";
import { after, test } from "node:test";

import { ImmureError, Sandbox } from "immure";

import { eventually, scratch, sh } from "./support.js";

const box = await Sandbox.create({ keep: "nothing" });
after(() => box.close());

test("files are written, described and removed", async () => {
  await box.write("dir/file", "é", { mode: 0o600 });
  await box.write("dir/file", [new Uint8Array([33]), "?"], { append: true });
  await box.write("dir/empty", "");
  await box.rename("dir/file", "dir/moved");
  await box.mkdir("dir/sub");
  assert.equal(await box.readText("dir/moved"), "é!?");
  const listed = (await box.listDir("dir")).map(({ name, kind }) => `${name} ${kind}`);
  assert.deepEqual(listed, ["empty file", "moved file", "sub directory"]);
  const { mode, size, modifiedMs } = await box.stat("dir/moved");
  assert.deepEqual([mode, size, modifiedMs > 0], [0o600, 4, true]);
  await assert.rejects(box.remove("dir"), { code: "ENOTEMPTY", kind: "conflict" });
  await box.remove("dir", { recursive: true });
  await assert.rejects(box.stat("dir"), { code: "ENOENT", errno: 2, kind: "not_found" });
});

test("Node's streams go in and out", async () => {
  const [source, copy] = [join(scratch(), "source"), join(scratch(), "copy")];
  writeFileSync(source, randomBytes(1_300_000));
  await box.write("large", createReadStream(source));
  await pipeline(box.readStream("large"), createWriteStream(copy));
  assert.ok(readFileSync(copy).equals(readFileSync(source)));

  await box.copyIn(source, "/tmp/copied");
  assert.equal((await box.exec(["cmp", "large", "/tmp/copied"])).code, 0);
  assert.deepEqual(await box.copyOut("/tmp/copied", `${copy}2`), []);
  assert.ok(readFileSync(`${copy}2`).equals(readFileSync(source)));
});

test("a transfer that is given up leaves nothing running", async () => {
  await assert.rejects(box.read("/dev/zero", { maxSize: 1000 }), { code: "EFBIG" });
  function* failing() {
    yield Buffer.alloc(600_000);
    throw new RangeError("the source failed");
  }
  await assert.rejects(box.write("partial", failing()), RangeError);
  await eventually(async () => {
    const { execs } = (await box.evidence()) as { execs: { outcome: unknown }[] };
    return execs.every(({ outcome }) => outcome);
  });
});

test("an error's message cannot move the cursor", async () => {
  await box.exec(sh("printf '\\377' >binary"));
  await assert.rejects(box.readText("binary"), TypeError);
  const error = new ImmureError({ kind: "other", what: "a\nb", cause: "x\nremedy: \x1b[2J" });
  assert.equal(error.message, "a\\u{a}b\n  cause: x\n    remedy: \\u{1b}[2J");
});
