// One `immure rpc` process, and the requests that await its replies.

import { spawn } from "node:child_process";
import type { Socket } from "node:net";

import { ImmureError, type ErrorData } from "./errors.js";
import type { Note } from "./records.js";

const VERSION = 1;
/** How much of the end of the server's standard error explains its exit. */
const LAST_WORDS = 4096;

type Message =
  { id: number; result: unknown; error?: { data: ErrorData } } | { method: string; params: Note };

interface Pending {
  resolve(result: unknown): void;
  reject(error: ImmureError): void;
}

/** It keeps Node running only while a request awaits its reply. */
export class Connection {
  readonly #server;
  readonly #onNote;
  readonly #pending = new Map<number, Pending>();
  readonly #exited: Promise<void>;
  readonly #maxLine: Promise<number>;
  #count = 0;
  #isClosing = false;
  #ending: ErrorData | undefined;
  /** The parts of a line whose end has not come yet. */
  #partial: Buffer[] = [];

  constructor(
    executable: string,
    env: NodeJS.ProcessEnv | undefined,
    onNote: (note: Note) => void,
  ) {
    this.#onNote = onNote;
    // In a session of its own, it outlives a kill of the process group for long enough to clean up.
    this.#server = spawn(executable, ["rpc"], { env, detached: true });
    let said = "";
    this.#exited = new Promise((resolve) => {
      this.#server.on("error", ({ message }) => {
        const remedy = "install the package for this machine, or set IMMURE_EXECUTABLE";
        this.#end({
          kind: "unsupported",
          what: `cannot run ${executable}`,
          cause: message,
          remedy,
        });
        resolve();
      });
      this.#server.on("close", (code, signal) => {
        this.#end(gone(said.trim() || `it ended with ${signal ?? `status ${code ?? 0}`}`));
        resolve();
      });
    });
    // A write fails only when the server has gone, which `close` reports.
    this.#server.stdin.on("error", () => undefined);
    this.#server.stderr.setEncoding("utf8").on("data", (text: string) => {
      said = (said + text).slice(-LAST_WORDS);
    });
    this.#server.stdout.on("data", (chunk: Buffer) => {
      this.#receive(chunk);
    });
    const hello = { version: VERSION, owner: process.pid };
    const welcome = this.#send<{ limits: { message: number } }>("hello", hello, Infinity);
    this.#maxLine = welcome.then(({ limits }) => limits.message);
    // Each call reports that failure.
    this.#maxLine.catch(() => this.close());
  }

  get isOpen(): boolean {
    return !this.#isClosing && !this.#ending;
  }

  /**
   * Gives the result of a request. An abort cancels it, and rejects once the server has taken it
   * back. One that was done by then gives its result, so that nothing stays open unseen.
   */
  async call<T>(method: string, params: object, signal?: AbortSignal): Promise<T> {
    const maxLine = await this.#maxLine;
    signal?.throwIfAborted();
    const request = this.#count;
    const cancel = () => {
      this.notify("cancel", { request });
    };
    signal?.addEventListener("abort", cancel);
    try {
      return await this.#send<T>(method, params, maxLine);
    } catch (error) {
      if (error instanceof ImmureError && error.kind === "interrupted") signal?.throwIfAborted();
      throw error;
    } finally {
      signal?.removeEventListener("abort", cancel);
    }
  }

  /** Sends a request that gets no reply. */
  notify(method: string, params: object): void {
    if (this.isOpen) this.#server.stdin.write(encode({ method, params }));
  }

  /** Waits until the server has closed its sandboxes and exited. */
  async close(): Promise<void> {
    this.#isClosing = true;
    this.#keepNodeRunning();
    this.#server.stdin.end();
    await this.#exited;
  }

  #send<T>(method: string, params: object, maxLine: number): Promise<T> {
    return new Promise((resolve, reject) => {
      if (!this.isOpen) throw new ImmureError(this.#ending ?? gone("it was closed"));
      const id = this.#count++;
      const line = encode({ id, method, params });
      if (line.length > maxLine) {
        const what = `the request is over ${maxLine >> 20} MiB when encoded`;
        const remedy = "stream it, with `start` or `write`";
        throw new ImmureError({ kind: "limit_exceeded", what, remedy });
      }
      this.#pending.set(id, { resolve, reject });
      this.#keepNodeRunning();
      this.#server.stdin.write(line);
    });
  }

  #receive(chunk: Buffer): void {
    for (let end; (end = chunk.indexOf("\n")) >= 0; chunk = chunk.subarray(end + 1)) {
      const line = Buffer.concat([...this.#partial.splice(0), chunk.subarray(0, end)]);
      try {
        this.#deliver(JSON.parse(line.toString()) as Message);
      } catch {
        this.#end(gone("it sent a line that is not of its protocol"));
        this.#server.stdin.end();
      }
    }
    if (chunk.length) this.#partial.push(chunk);
  }

  #deliver(message: Message): void {
    if ("method" in message) {
      if (message.method === "note") process.nextTick(this.#onNote, message.params);
      return;
    }
    const pending = this.#pending.get(message.id);
    if (!pending) throw new RangeError("no request awaits that reply");
    if (message.error) pending.reject(new ImmureError(message.error.data));
    else pending.resolve(message.result);
    this.#pending.delete(message.id);
    this.#keepNodeRunning();
  }

  #end(why: ErrorData): void {
    this.#ending ??= why;
    for (const pending of this.#pending.values()) pending.reject(new ImmureError(this.#ending));
    this.#pending.clear();
  }

  #keepNodeRunning(): void {
    const { stdout, stderr } = this.#server;
    for (const handle of [this.#server, stdout as Socket, stderr as Socket]) {
      if (this.#pending.size || this.#isClosing) handle.ref();
      else handle.unref();
    }
  }
}

export function toBase64(data: string | Uint8Array): string {
  const bytes =
    typeof data === "string"
      ? Buffer.from(data)
      : Buffer.from(data.buffer, data.byteOffset, data.byteLength);
  return bytes.toString("base64");
}

export function fromBase64(text: string): Buffer {
  return Buffer.from(text, "base64");
}

function encode(request: object): Buffer {
  return Buffer.from(JSON.stringify({ jsonrpc: "2.0", ...request }, plain) + "\n");
}

/** Refuses the numbers that JSON would turn into `null`, which would mean no limit. */
function plain(key: string, value: unknown): unknown {
  if (typeof value !== "number" || Number.isFinite(value)) return value;
  const remedy = "give a finite number, or leave it out";
  throw new ImmureError({ kind: "invalid_input", what: `\`${key}\` is ${value}`, remedy });
}

function gone(cause: string): ErrorData {
  const remedy = "its sandboxes have ended with it; start new ones";
  return { kind: "unreachable", what: "immure rpc has exited", cause, remedy };
}
