// Checkpoints, and reading and taking the changes to a workspace.

import { Authority } from "./authority.js";
import { fromBase64 } from "./connection.js";
import type { Applied, Branched, Change, Checkpoint, Fetched, Undone } from "./records.js";

interface At {
  /** Default: the files as they are now. */
  checkpoint?: number;
}

/** The methods for a sandbox's work. */
export class Review extends Authority {
  /** Saves the files as they are now. */
  checkpoint(): Promise<Checkpoint> {
    return this.record("checkpoint");
  }

  /** Lists the checkpoints, oldest first. */
  checkpoints(): Promise<Checkpoint[]> {
    return this.record("checkpoints");
  }

  /** Lists the changes to the workspace. */
  async diff(options?: At): Promise<Change[]> {
    type Encoded = Omit<Change, "patch"> & { patch: string | null };
    const changes = await this.record<Encoded[]>("diff", options);
    return changes.map((one) => ({
      ...one,
      patch: one.patch === null ? null : fromBase64(one.patch),
    }));
  }

  /** Takes the changes into the checkout. Naming a held-back path exactly releases it. */
  apply(
    paths?: readonly string[],
    options?: At & { conflictMarkers?: boolean; dryRun?: boolean },
  ): Promise<Applied> {
    return this.record("apply", { ...options, paths });
  }

  /** Takes back the latest `apply`. */
  undo(): Promise<Undone> {
    return this.record("undo");
  }

  /** Brings the commits made inside to a new branch of the checkout. */
  branch(name: string, options?: At & { sign?: boolean }): Promise<Branched> {
    return this.record("branch", { ...options, name });
  }

  /** Fetches the branches and tags made inside. */
  fetch(options?: At): Promise<Fetched> {
    return this.record("fetch", options);
  }
}
