/// <reference lib="esnext.disposable" preserve="true" />

export { Client, type ClientOptions } from "./client.js";
export { ImmureError, ImmureError as Error } from "./errors.js";
export type { Source } from "./files.js";
export type { Abortable, Duration, Keep, Options, Size } from "./options.js";
export { Process, type ExecOptions, type StartOptions } from "./processes.js";
export type * from "./records.js";
export { Sandbox } from "./sandbox.js";
