// The life of a sandbox.

import { connect, type Client } from "./client.js";
import { fromBase64, type Connection } from "./connection.js";
import { ImmureError, unlessGone, type ErrorData } from "./errors.js";
import { createParams, toParams } from "./options.js";
import type { Abortable, Duration, Keep, Options } from "./options.js";
import type { Closed, Freed, Info, Json, Logs } from "./records.js";
import { Review } from "./review.js";

interface Description extends Omit<Info, "ports"> {
  published: { inside: number; port: number }[];
  keep: Keep | null;
}

interface EventPage {
  events: Json[];
  missed: number;
  next: number;
  ended: boolean;
}

interface Through {
  client?: Client;
}

/** A sandbox. It lives until it is closed, its time runs out, or this process ends in any way. */
export class Sandbox extends Review implements AsyncDisposable {
  readonly #keep;
  #closed: Promise<Closed> | undefined;

  private constructor(connection: Connection, { id, keep }: Description) {
    super(connection, id);
    this.#keep = keep ?? undefined;
  }

  /** Starts a sandbox. */
  static async create(options: Options = {}): Promise<Sandbox> {
    return Sandbox.#get(connect(options.client), "create", createParams(options, true), options);
  }

  /** Starts a sandbox on the files of one that has ended and was kept. */
  static async resume(sandbox: string, options: Options = {}): Promise<Sandbox> {
    const params = { ...createParams(options, false), resume: sandbox };
    return Sandbox.#get(connect(options.client), "create", params, options);
  }

  /** Finds a sandbox by its id or name, whoever started it. */
  static async open(sandbox: string, { client }: Through = {}): Promise<Sandbox> {
    return Sandbox.#get(connect(client), "open", { sandbox }, {});
  }

  /** Describes the live sandboxes, or `all`, that have `labels`. Null is any value. */
  static async list(
    options: Through & { labels?: Record<string, string | null>; all?: boolean } = {},
  ): Promise<Info[]> {
    const pairs = Object.entries(options.labels ?? {});
    const labels = pairs.map(([key, value]) => (value === null ? key : `${key}=${value}`));
    const params = { ...toParams(options), labels };
    return (await connect(options.client).call<Description[]>("list", params)).map(info);
  }

  /** Removes the ended sandboxes that hold no work, as `immure gc` does. */
  static async gc(
    options: Through & {
      olderThan?: Duration;
      force?: boolean;
      images?: boolean;
      dryRun?: boolean;
    } = {},
  ): Promise<Freed> {
    type Encoded = Omit<Freed, "errors"> & { errors: ErrorData[] };
    const freed = await connect(options.client).call<Encoded>("gc", toParams(options));
    return { ...freed, errors: freed.errors.map((data) => new ImmureError(data)) };
  }

  /** Starts a sandbox on a copy of this one's files. Processes are not copied. */
  async fork({ checkpoint, ...options }: Options & { checkpoint?: number } = {}): Promise<Sandbox> {
    const fork = checkpoint === undefined ? this.id : `${this.id}@${checkpoint}`;
    const params = { keep: this.#keep, ...createParams(options, false), fork };
    return Sandbox.#get(options.client?.connection ?? this.connection, "create", params, options);
  }

  /** Describes it as it is now. */
  async info(): Promise<Info> {
    return info(await this.call("open"));
  }

  /** Gives its record, as `immure schema evidence` describes it. */
  evidence(): Promise<Json> {
    return this.call("evidence");
  }

  /** Gives what the worker that `command` started has printed. */
  async logs(): Promise<Logs> {
    const logs = await this.call<{ stdout: string; stderr: string; truncated: boolean }>("logs");
    return { ...logs, stdout: fromBase64(logs.stdout), stderr: fromBase64(logs.stderr) };
  }

  /**
   * Gives its events from the start, and unless `follow` is false until it has ended.
   *
   * The latest 2048 are kept. `{ event: "missed", count: N }` stands for any that are not.
   */
  async *events(options: Abortable & { follow?: boolean } = {}): AsyncGenerator<Json, void> {
    const { follow = true, signal } = options;
    for (let from = 0; ;) {
      const page = await this.call<EventPage>("events", { from, wait: follow, signal });
      if (page.missed) yield { event: "missed", count: page.missed };
      yield* page.events;
      if (page.ended || !follow) return;
      from = page.next;
    }
  }

  /** Waits until it has ended, and gives its evidence. */
  wait(options?: Abortable): Promise<Json> {
    return this.call("wait", options);
  }

  /** Ends its processes, and gives its evidence. Its files stay for `diff` and `resume`. */
  stop(options?: { grace?: Duration }): Promise<Json> {
    return this.call("stop", options);
  }

  /** Stops it, and removes it unless it is to be kept. A second call does nothing. */
  close(options?: { keep?: Keep; grace?: Duration }): Promise<Closed> {
    return (this.#closed ??= this.call<Closed>("close", options).catch((error: unknown) => {
      this.#closed = undefined;
      throw error;
    }));
  }

  /** Removes it as `immure rm` does. Only `force` stops it, or drops unapplied work. */
  async destroy(options?: { force?: boolean }): Promise<void> {
    await this.call("remove", options);
  }

  /** Closes it, unless it was removed already or has ended with its client. */
  async [Symbol.asyncDispose](): Promise<void> {
    if (this.connection.isOpen) await this.close().catch(unlessGone);
  }

  static async #get(connection: Connection, method: string, params: object, { signal }: Abortable) {
    return new Sandbox(connection, await connection.call(method, params, signal));
  }
}

function info({ id, name, labels, engine, state, created, published, gaps }: Description): Info {
  const ports = Object.fromEntries(published.map(({ inside, port }) => [inside, port]));
  return { id, name, labels, engine, state, created, ports, gaps };
}
