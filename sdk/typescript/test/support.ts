// What the tests share. They run with a throwaway home, against the installed package.

import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";

export const sh = (script: string) => ["sh", "-c", script];

export const scratch = () => mkdtempSync(join(tmpdir(), "scratch-"));

/** A git repository with one commit of `README.md`. */
export function project(): string {
  const cwd = scratch();
  writeFileSync(join(cwd, "README.md"), "A project.\n");
  const identity = "git config user.name Test && git config user.email test@example.com";
  execFileSync("sh", ["-c", `git init -q && ${identity} && git add . && git commit -qm Start`], {
    cwd,
  });
  return cwd;
}

/** Starts a server that answers `hello`, and gives its address. Clients do not proxy 127.0.0.1. */
export async function server(): Promise<string> {
  const started = createServer((_, reply) => reply.end("hello"))
    .listen(0, "127.0.0.2")
    .unref();
  await once(started, "listening");
  return `127.0.0.2:${(started.address() as AddressInfo).port}`;
}

export async function eventually(holds: () => boolean | Promise<boolean>): Promise<void> {
  const end = Date.now() + 60_000;
  while (!(await holds())) {
    if (Date.now() > end) throw new Error(`never happened: ${holds.toString()}`);
    await setTimeout(20);
  }
}

let naps = 100;

/** A command with two sleeps, one outside its session, and a count of them on the host. */
export function tree(): { command: string[]; count: () => number } {
  const time = `7${process.pid}.${naps++}`;
  const isOurs = (pid: string) => {
    try {
      return readFileSync(`/proc/${pid}/cmdline`, "utf8") === `sleep\0${time}\0`;
    } catch {
      return false;
    }
  };
  const count = () => readdirSync("/proc").filter(isOurs).length;
  return { command: sh(`(setsid sleep ${time} &); sleep ${time}`), count };
}
