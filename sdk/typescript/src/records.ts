// The values that methods return. Times are texts in the form of RFC 3339.

import type { ImmureError } from "./errors.js";

/** A record as one of immure's schemas describes it, with the names that it has there. */
export type Json = Record<string, unknown>;

/** How a command ended, and what it printed. */
export interface Result {
  /** As a shell gives it: 128 + N after a signal, 124 after a timeout, 125 to 127 if refused. */
  code: number;
  outcome: "exited" | "signalled" | "deadline" | "refused" | "cancelled" | "out_of_memory" | "lost";
  timedOut: boolean;
  signal: number | null;
  /** Why it was refused or lost. */
  error: ImmureError | null;
  /** As UTF-8, with U+FFFD for what is not. */
  stdout: string;
  stderr: string;
  stdoutBytes: Buffer;
  stderrBytes: Buffer;
  /** Whether the end of either stream is missing. */
  truncated: boolean;
}

/** A part of a process's output. It may end in the middle of a character. */
export interface Chunk {
  stream: "stdout" | "stderr";
  data: Buffer;
}

/** The last 16 MiB of each of the worker's streams. */
export interface Logs {
  stdout: Buffer;
  stderr: Buffer;
  truncated: boolean;
}

/** The short form of a sandbox's evidence. */
export interface Info {
  id: string;
  name: string | null;
  labels: Record<string, string>;
  engine: string;
  state: "starting" | "running" | "settled" | "unknown";
  created: string;
  /** The port on the host's loopback for each published port inside. */
  ports: Record<number, number>;
  /** What its confinement does not cover. */
  gaps: string[];
}

/** What is left of a sandbox. */
export interface Closed {
  evidence: Json;
  /** Why it is still on disk, or null if it was removed. */
  kept: string | null;
}

/** One file inside. The worker chose its name and its target. */
export interface FileInfo {
  name: string;
  kind: "file" | "directory" | "symlink" | "other";
  mode: number;
  size: number;
  modifiedMs: number;
  target: string | null;
}

/** A grant as it stands. */
export interface Grant {
  id: string;
  kind: string;
  /** What it allows, in words. */
  scope: string;
  state: "active" | "expired" | "revoked" | "consumed";
  expiresAt: string | null;
  uses: number | null;
  used: number;
  maxBytes: number | null;
  bytes: number;
  /** The loopback port inside that leads to it. */
  port: number | null;
  /** What its model requests have spent. */
  usage?: Json | null;
}

/** A request that waits for `approve` or `deny`. */
export interface Question {
  id: string;
  host: string;
  port: number;
  /** What an approval would allow, if that is no host. */
  scope?: string | null;
  operation: string;
  deadline: string;
}

/** A sandbox's files at one moment. */
export interface Checkpoint {
  number: number;
  created: string;
  automatic: boolean;
  /** How many paths differ from the start. */
  files: number;
}

/** One changed path of the workspace. */
export interface Change {
  path: string;
  status: "added" | "modified" | "deleted" | "replaced";
  /** In git's format, where a patch can carry it. */
  patch: Buffer | null;
  /** Why `apply` leaves it out unless it is named. */
  heldBack: string | null;
}

/** The paths that `apply` has dealt with. */
export interface Applied {
  changed: string[];
  heldBack: string[];
  conflicts: string[];
}

/** The paths that `undo` has dealt with. */
export interface Undone {
  restored: string[];
  left: string[];
}

/** The branch that `branch` has made. */
export interface Branched {
  tip: string;
  heldBack: string[];
  uncommitted: string[];
}

/** The commit of each ref that `fetch` has brought. */
export interface Fetched {
  refs: Record<string, string>;
  heldBack: string[];
}

/** What `gc` has done. */
export interface Freed {
  removed: string[];
  /** Why each of the others was kept, by its id. */
  kept: Record<string, string>;
  images: boolean;
  bytes: number;
  errors: ImmureError[];
}

/** A warning or a line of progress. It may quote names that a worker chose. */
export interface Note {
  text: string;
  warning: boolean;
}
