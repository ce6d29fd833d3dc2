// Commands inside a sandbox, collected or streamed.

import { constants } from "node:os";

import { fromBase64, toBase64, type Connection } from "./connection.js";
import { ImmureError, unlessGone, type ErrorData } from "./errors.js";
import { checkCommand, type Abortable, type Duration, type Size } from "./options.js";
import type { Chunk, Result } from "./records.js";
import { Target } from "./target.js";

const MAX_OUTPUT = 16 << 20;
const INPUT_PART = 512 << 10;

export interface StartOptions {
  env?: Record<string, string>;
  cwd?: string;
  user?: string;
  /** In seconds. After this long, the command and all that it started are killed. */
  timeout?: Duration;
  /** Gives it a terminal, to which both of its streams go. */
  terminal?: readonly [rows: number, columns: number];
}

export interface ExecOptions extends StartOptions, Abortable {
  input?: string | Uint8Array;
  /** How much of each stream is kept: 16 MiB by default, and at most 128 MiB. */
  maxOutput?: Size;
}

interface Outcome {
  kind: Result["outcome"];
  status: number;
  signal: number | null;
  reason: ErrorData | null;
}

interface Part {
  stdout: string;
  stderr: string;
  outcome: Outcome | null;
}

/**
 * A command that runs. While nobody reads its output, it waits.
 *
 * Iterating gives its output in chunks. Closing it kills its whole tree.
 */
export class Process implements AsyncDisposable, AsyncIterable<Chunk> {
  readonly #connection;
  readonly #handle;
  #outcome: Outcome | null = null;
  #writing: Promise<unknown> = Promise.resolve();

  /** @internal */
  constructor(connection: Connection, handle: string) {
    this.#connection = connection;
    this.#handle = handle;
  }

  /** Waits for more output, and gives null at the end. Aborting it loses nothing. */
  async read({ signal }: Abortable = {}): Promise<Chunk | null> {
    const next = await this.#next(signal);
    return "stream" in next ? next : null;
  }

  /** Waits for its end. The result has the first 16 MiB of each stream that was not read. */
  async wait({ signal }: Abortable = {}): Promise<Result> {
    const kept = { stdout: [] as Buffer[], stderr: [] as Buffer[] };
    const room = { stdout: MAX_OUTPUT, stderr: MAX_OUTPUT };
    for (;;) {
      const next = await this.#next(signal);
      if (!("stream" in next)) {
        const truncated = Math.min(room.stdout, room.stderr) < 0;
        return result(next, Buffer.concat(kept.stdout), Buffer.concat(kept.stderr), truncated);
      }
      if (room[next.stream] > 0) kept[next.stream].push(next.data.subarray(0, room[next.stream]));
      room[next.stream] -= next.data.length;
    }
  }

  /** Writes to its input, and waits until that is taken. Writes keep their order. */
  write(data: string | Uint8Array): Promise<void> {
    const bytes = Buffer.from(data);
    return this.#inTurn(async () => {
      for (let at = 0; at < bytes.length; at += INPUT_PART) {
        await this.#call("process.write", { data: toBase64(bytes.subarray(at, at + INPUT_PART)) });
      }
    });
  }

  /** Ends its input, after what was written. */
  closeInput(): Promise<void> {
    return this.#inTurn(() => this.#call("process.write", { close: true }).catch(unlessGone));
  }

  /** Sends it a signal, unless it has ended. */
  signal(signal: number | NodeJS.Signals): Promise<void> {
    const number = typeof signal === "number" ? signal : constants.signals[signal];
    return this.#call("process.signal", { signal: number }).catch(unlessGone);
  }

  /** Kills it and all that it started. `wait` still gives the result. */
  kill(): Promise<void> {
    return this.signal("SIGKILL");
  }

  /** Resizes its terminal. */
  resize(rows: number, columns: number): Promise<void> {
    return this.#call("process.resize", { terminal: { rows, columns } }).catch(unlessGone);
  }

  /** Kills it unless it has ended, and drops its output. */
  async close(): Promise<void> {
    if (!this.#outcome && this.#connection.isOpen) await this.#call("release", {});
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<Chunk, void> {
    for (let chunk; (chunk = await this.read());) yield chunk;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async #next(signal?: AbortSignal): Promise<Chunk | Outcome> {
    while (!this.#outcome) {
      const params = { handle: this.#handle };
      const part = await this.#connection.call<Part>("process.read", params, signal);
      if (part.stdout) return { stream: "stdout", data: fromBase64(part.stdout) };
      if (part.stderr) return { stream: "stderr", data: fromBase64(part.stderr) };
      this.#outcome = part.outcome;
    }
    return this.#outcome;
  }

  #inTurn(write: () => Promise<void>): Promise<void> {
    const turn = this.#writing.then(write);
    this.#writing = turn.catch(() => undefined);
    return turn;
  }

  async #call(method: string, params: object): Promise<void> {
    await this.#connection.call(method, { handle: this.#handle, ...params });
  }
}

/** The methods that run commands. */
export class Commands extends Target {
  /**
   * Runs a command to its end, with no shell. Its failure is a result, and no exception. A timeout
   * or an abort kills all that it started.
   */
  async exec(command: readonly string[], options: ExecOptions = {}): Promise<Result> {
    const input = options.input === undefined ? undefined : toBase64(options.input);
    const ran = await this.call<Part & { outcome: Outcome; truncated: boolean }>("exec", {
      ...startParams(command, options),
      input,
    });
    return result(ran.outcome, fromBase64(ran.stdout), fromBase64(ran.stderr), ran.truncated);
  }

  /** Starts a command whose input and output are streamed. */
  async start(command: readonly string[], options: StartOptions = {}): Promise<Process> {
    return this.#open("process.start", startParams(command, options));
  }

  /** Follows the worker that `command` started. Closing this leaves the worker running. */
  attach(): Promise<Process> {
    return this.#open("process.attach", {});
  }

  async #open(method: string, params: object): Promise<Process> {
    const { handle } = await this.call<{ handle: string }>(method, params);
    return new Process(this.connection, handle);
  }
}

function startParams(command: readonly string[], { terminal, ...rest }: StartOptions): object {
  const size = terminal && { rows: terminal[0], columns: terminal[1] };
  return { ...rest, command: checkCommand(command), terminal: size };
}

function result(outcome: Outcome, stdout: Buffer, stderr: Buffer, truncated: boolean): Result {
  return {
    code: outcome.status,
    outcome: outcome.kind,
    timedOut: outcome.kind === "deadline",
    signal: outcome.signal,
    error: outcome.reason && new ImmureError(outcome.reason),
    stdout: stdout.toString(),
    stderr: stderr.toString(),
    stdoutBytes: stdout,
    stderrBytes: stderr,
    truncated,
  };
}
