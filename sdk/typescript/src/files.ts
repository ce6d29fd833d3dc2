// Files inside a sandbox. Each operation runs within the confinement.

import { constants } from "node:os";
import { resolve } from "node:path";

import { fromBase64, toBase64 } from "./connection.js";
import { ImmureError } from "./errors.js";
import type { Abortable } from "./options.js";
import { Commands } from "./processes.js";
import type { FileInfo } from "./records.js";

const PART = 512 << 10;
const MAX_READ = 256 << 20;

type Block = string | Uint8Array;
/** What a file is written from. Streams, such as those of `node:fs`, are async iterables. */
export type Source = Block | Iterable<Block> | AsyncIterable<Block>;

interface As extends Abortable {
  /** `USER[:GROUP]`, in place of the sandbox's. */
  user?: string;
}

interface FilePart {
  data: string;
  handle: string | null;
}

/** The methods for files. A relative path starts at the sandbox's working directory. */
export class Files extends Commands {
  /** Gives a file's bytes, and fails if there are more than `maxSize`: 256 MiB by default. */
  async read(path: string, options: As & { maxSize?: number } = {}): Promise<Buffer> {
    const { maxSize = MAX_READ, ...rest } = options;
    const parts = [];
    let size = 0;
    for await (const part of this.readStream(path, rest)) {
      if ((size += part.length) > maxSize) {
        const what = `${path} is over ${maxSize} bytes`;
        const remedy = "raise `maxSize`, or use `readStream`";
        throw new ImmureError({
          kind: "limit_exceeded",
          what,
          remedy,
          errno: constants.errno.EFBIG,
        });
      }
      parts.push(part);
    }
    return Buffer.concat(parts);
  }

  /** Gives a file of UTF-8, and fails if it is not. */
  async readText(path: string, options?: As & { maxSize?: number }): Promise<string> {
    const decoder = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });
    return decoder.decode(await this.read(path, options));
  }

  /** Gives a file of any size in parts, of which only one is held at a time. */
  async *readStream(path: string, options: As = {}): AsyncGenerator<Buffer, void> {
    let { data, handle } = await this.call<FilePart>("file.read", { ...options, path });
    try {
      for (;;) {
        if (data) yield fromBase64(data);
        if (!handle) return;
        const more = this.connection.call<FilePart>("file.read_more", { handle }, options.signal);
        ({ data, handle } = await more);
      }
    } finally {
      if (handle) this.connection.notify("release", { handle });
    }
  }

  /** Writes a file in place, and makes its parents. An iterable is streamed. */
  async write(
    path: string,
    source: Source,
    options: As & { append?: boolean; mode?: number } = {},
  ): Promise<void> {
    let handle: string | null = null;
    try {
      for await (const [bytes, more] of parts(source)) {
        const part = { data: toBase64(bytes), more };
        const sent: Promise<Omit<FilePart, "data">> = handle
          ? this.connection.call("file.write_more", { handle, ...part }, options.signal)
          : this.call("file.write", { ...options, path, ...part });
        ({ handle } = await sent);
      }
    } finally {
      if (handle) this.connection.notify("release", { handle });
    }
  }

  /** Describes a file, or with `follow` what a symlink leads to. */
  stat(path: string, options?: As & { follow?: boolean }): Promise<FileInfo> {
    return this.record("file.stat", { ...options, path });
  }

  /** Describes a directory's entries, in the order of their names. */
  listDir(path = ".", options?: As): Promise<FileInfo[]> {
    return this.record("file.list", { ...options, path });
  }

  /** Makes a directory and its parents. */
  async mkdir(path: string, options?: As): Promise<void> {
    await this.call("file.mkdir", { ...options, path });
  }

  /** Removes a file or a directory. */
  async remove(path: string, options?: As & { recursive?: boolean }): Promise<void> {
    await this.call("file.remove", { ...options, path });
  }

  /** Renames a file or a directory. */
  async rename(path: string, to: string, options?: As): Promise<void> {
    await this.call("file.rename", { ...options, path, to });
  }

  /** Copies a file or a directory of the host to `target`, or into it if it is a directory. */
  async copyIn(source: string, target: string): Promise<void> {
    await this.call("copy_in", { source: resolve(source), target });
  }

  /** Copies to the host. Gives what was left out: special files, and links that lead away. */
  async copyOut(
    source: string,
    target: string,
    options?: { checkpoint?: number },
  ): Promise<string[]> {
    const params = { ...options, source, target: resolve(target) };
    return (await this.call<{ left_out: string[] }>("copy_out", params)).left_out;
  }
}

/**
 * Gives the bytes of any source in parts, each with whether more follow. A part is valid until the
 * next is asked for. A small file is a single one, and so takes a single request.
 */
async function* parts(source: Source): AsyncGenerator<[Buffer, boolean], void> {
  const held = Buffer.allocUnsafe(PART);
  let size = 0;
  const isWhole = typeof source === "string" || source instanceof Uint8Array;
  for await (const block of isWhole ? [source] : source) {
    // `Buffer.from` also refuses what is not bytes.
    for (let rest = block instanceof Uint8Array ? block : Buffer.from(block); rest.length;) {
      if (size === PART) {
        yield [held, true];
        size = 0;
      }
      const piece = rest.subarray(0, PART - size);
      held.set(piece, size);
      size += piece.length;
      rest = rest.subarray(piece.length);
    }
  }
  yield [held.subarray(0, size), false];
}
