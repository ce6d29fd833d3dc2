// What every group of a sandbox's methods builds on.

import type { Connection } from "./connection.js";
import { toParams, type Abortable } from "./options.js";

export class Target {
  /** By which the command line knows it too. */
  readonly id: string;
  /** @internal */
  protected readonly connection: Connection;

  protected constructor(connection: Connection, id: string) {
    this.connection = connection;
    this.id = id;
  }

  /** @internal Gives the result as the protocol has it. */
  protected call<T>(method: string, options: object = {}): Promise<T> {
    const params = { ...toParams(options), sandbox: this.id };
    return this.connection.call(method, params, (options as Abortable).signal);
  }

  /** @internal Gives a record, or a list of them, with the names of its fields in camel case. */
  protected async record<T>(method: string, options?: object): Promise<T> {
    const result = await this.call<object | object[]>(method, options);
    return (Array.isArray(result) ? result.map(camelCase) : camelCase(result)) as T;
  }
}

function camelCase(record: object): object {
  const spell = (name: string) => name.replace(/_(.)/g, (_, next: string) => next.toUpperCase());
  return Object.fromEntries(Object.entries(record).map(([name, value]) => [spell(name), value]));
}
