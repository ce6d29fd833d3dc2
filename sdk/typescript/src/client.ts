// Finds the executable, and keeps the client that sandboxes share by default.

import { existsSync } from "node:fs";
import { fileURLToPath } from "node:url";

import { Connection } from "./connection.js";
import { escape } from "./errors.js";
import type { Note } from "./records.js";

export interface ClientOptions {
  /** Default: `IMMURE_EXECUTABLE`, or else the package's own, or else the one on `PATH`. */
  executable?: string;
  /** The server's variables. Default: `process.env`. */
  env?: NodeJS.ProcessEnv;
  /** Gets each warning and line of progress. By default each warning is emitted once. */
  onNote?: (note: Note) => void;
}

/**
 * One `immure rpc` process, which serves any number of sandboxes.
 *
 * Sandboxes share a default one, which takes `process.env` as it is at the first use. Make your own
 * for another `env` or `executable`, or to end a group of sandboxes together.
 */
export class Client implements AsyncDisposable {
  /** @internal */
  readonly connection: Connection;

  constructor({ executable = findExecutable(), env, onNote = warnOnce }: ClientOptions = {}) {
    this.connection = new Connection(executable, env, onNote);
  }

  /** Closes every sandbox that this client started, and waits for that. */
  close(): Promise<void> {
    return this.connection.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}

let shared: Client | undefined;
const warned = new Set<string>();

/** Gives the connection of `client`, or else that of the default one, started if need be. */
export function connect(client: Client | undefined): Connection {
  if (client) return client.connection;
  if (!shared?.connection.isOpen) shared = new Client();
  return shared.connection;
}

function findExecutable(): string {
  const own = fileURLToPath(new URL("../bin/immure", import.meta.url));
  return process.env.IMMURE_EXECUTABLE || (existsSync(own) ? own : "immure");
}

function warnOnce({ text, warning }: Note): void {
  if (!warning || warned.has(text)) return;
  warned.add(text);
  process.emitWarning(text.split("\n").map(escape).join("\n"), "ImmureWarning");
}
