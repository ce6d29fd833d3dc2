// The error of this package.

import { constants } from "node:os";

/** An error in the protocol's form. */
export interface ErrorData {
  kind: string;
  what: string;
  cause?: string;
  remedy?: string;
  errno?: number;
}

/** A refusal or a failure. Its message is safe to show in a terminal. */
export class ImmureError extends Error {
  override readonly name = "ImmureError";
  /** The class to match on, such as `not_found`. The texts may change. */
  readonly kind: string;
  readonly what: string;
  override readonly cause: string | undefined;
  readonly remedy: string | undefined;
  /** What the kernel said inside the sandbox. */
  readonly errno: number | undefined;
  /** The name of `errno`, such as `ENOENT`, as Node's own errors have it. */
  readonly code: string | undefined;

  constructor({ kind, what, cause, remedy, errno }: ErrorData) {
    const line = (label: string, text?: string) =>
      text ? label + text.split("\n").map(escape).join("\n    ") : "";
    super(escape(what) + line("\n  cause: ", cause) + line("\n  remedy: ", remedy));
    this.kind = kind;
    this.what = what;
    this.cause = cause;
    this.remedy = remedy;
    this.errno = errno;
    this.code = Object.entries(constants.errno).find(([, number]) => number === errno)?.[0];
  }
}

/** Spells out control characters, since a worker may have chosen the text. */
export function escape(text: string): string {
  const spell = (one: string) => `\\u{${(one.codePointAt(0) ?? 0).toString(16)}}`;
  return text.replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, spell);
}

/** For `catch`: lets pass the error for a sandbox or a process that is gone already. */
export function unlessGone(error: unknown): void {
  if (!(error instanceof ImmureError && error.kind === "not_found")) throw error;
}
