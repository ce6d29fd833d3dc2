// What a sandbox is started with, and how that becomes the parameters of `create`.

import { resolve } from "node:path";

import type { Client } from "./client.js";
import { ImmureError } from "./errors.js";

/** Seconds, or a text such as `5m`. */
export type Duration = number | string;
/** Bytes, or a text such as `512MiB`. */
export type Size = number | string;
export type Keep = "all" | "work" | "nothing";

export interface Abortable {
  /** Cancels the call, which then leaves nothing running. */
  signal?: AbortSignal;
}

/** What starts a sandbox. With nothing, it has no network and no files of yours. */
export interface Options extends Abortable {
  /** An image's name, or the path of an archive or a Dockerfile. Default: the host's system. */
  image?: string;
  /** `root`, another user of the image, or `@image` for the one that it names. */
  user?: string;
  /** Puts a private, writable layer over the image. */
  writableRoot?: boolean;
  workdir?: string;
  /** A project to copy in. Relative paths in the other options then start there. */
  checkout?: string;
  /** A directory of the image whose changes `diff` gives. */
  workspaceFrom?: string;
  env?: Record<string, string>;
  /** Hosts that it may reach, such as `example.com` or `*.example.com:443`. */
  allow?: readonly string[];
  /** Registries that it may download from, such as `pip` or `apt`. */
  packages?: readonly string[];
  /** The `[limits]` of a policy, such as `{ memory: "2GiB", timeout: 600 }`. */
  limits?: Record<string, unknown>;
  engine?: string;
  /** Any keys of a policy file, spelled as they are there. The options above win over it. */
  policy?: Record<string, unknown>;
  policyFile?: string;
  policySha256?: string;
  /** The worker, with which the sandbox ends. Without one it lives until it is closed. */
  command?: readonly string[];
  name?: string;
  labels?: Record<string, string>;
  /** The host to run it on, as `ssh` names it. */
  remote?: string;
  /** Holds a request that no grant covers until `approve` or `deny`. */
  ask?: boolean;
  /** The axes of confinement that the engine may lack. */
  without?: readonly string[];
  /** What stays on disk once it is closed. Default: `work`, which is what `gc` would keep. */
  keep?: Keep;
  client?: Client;
}

/** Translates the options. A fork or a resumed sandbox has its checkout already. */
export function createParams(options: Options, isNew: boolean): object {
  const { image, user, writableRoot, workdir, workspaceFrom, engine, ...more } = options;
  const { checkout, env, limits, policy: given, ...rest } = more;
  const policy: Record<string, unknown> = {
    ...given,
    ...toParams({ image, user, writableRoot, workdir, workspaceFrom, engine }),
  };
  if (limits) policy.limits = { ...(policy.limits as object), ...limits };
  if (env) {
    const earlier = policy.env as { set?: object } | undefined;
    policy.env = { ...earlier, set: { ...earlier?.set, ...env } };
  }
  if (isNew && checkout === undefined && !("workspace_from" in policy)) policy.checkout ??= false;
  return { ...toParams(rest), policy, directory: resolve(checkout ?? ".") };
}

/**
 * Spells the names of options as the protocol does, and leaves out this package's own. The server
 * refuses a name that it does not know, so a mistyped option is never dropped in silence.
 */
export function toParams(options: object): Record<string, unknown> {
  const isSent = ([name, value]: [string, unknown]) =>
    value !== undefined && name !== "signal" && name !== "client";
  const spell = (name: string) => name.replace(/[A-Z]/g, (upper) => `_${upper.toLowerCase()}`);
  const given = Object.entries(options).filter(isSent);
  return Object.fromEntries(given.map(([name, value]: [string, unknown]) => [spell(name), value]));
}

export function checkCommand(command: readonly string[]): readonly string[] {
  if (typeof command === "object") return command;
  const remedy = 'for a shell, give ["sh", "-c", line]';
  throw new ImmureError({ kind: "invalid_input", what: "a command is a list of words", remedy });
}
