// What a sandbox may reach, and what reaches it: ports, grants, receipts and approvals.

import { Files } from "./files.js";
import type { Duration, Size } from "./options.js";
import type { Grant, Json, Question } from "./records.js";

interface GrantLimits {
  expires?: Duration;
  uses?: number;
  maxBytes?: Size;
}

interface GrantOptions extends GrantLimits {
  /** Hosts, as `--allow` takes them. */
  allow?: readonly string[];
  /** Registries, as `--packages` takes them. */
  packages?: readonly string[];
  /** As the `[[grant]]` tables of a policy file. */
  grants?: readonly Json[];
}

/** The methods that give and withdraw access. */
export class Authority extends Files {
  /** Shows a port on the host's loopback, by default on a free one. Gives the host's port. */
  async publish(port: number, { hostPort = 0 }: { hostPort?: number } = {}): Promise<number> {
    const [shown] = await this.call<[{ port: number }]>("publish", {
      ports: [`${hostPort}:${port}`],
    });
    return shown.port;
  }

  /** Gives hosts, registries or grants of any kind, each with these limits. */
  grant(options: GrantOptions): Promise<Grant[]> {
    return this.record("grant", options);
  }

  /** Gives a revoked, expired or used-up grant again. */
  renew(grant: string, limits?: GrantLimits & { budget?: string }): Promise<Grant[]> {
    return this.record("renew", { ...limits, grant });
  }

  /** Withdraws a grant. When this resolves, its connections are cut. */
  revoke(grant: string): Promise<Grant[]> {
    return this.record("revoke", { grant });
  }

  /** Withdraws every grant. */
  revokeAll(): Promise<Grant[]> {
    return this.record("revoke_all");
  }

  /** Lists the grants, dead ones included. */
  grants(): Promise<Grant[]> {
    return this.record("grants");
  }

  /** Lists what the sandbox has asked of the relay, and what came of it. */
  receipts(): Promise<Json[]> {
    return this.call("receipts");
  }

  /** Lists the requests that wait for an answer. They need `ask: true`. */
  questions(): Promise<Question[]> {
    return this.record("questions");
  }

  /** Allows one operation, or any number until `expires` or `always`. */
  approve(question: string, options?: { always?: boolean; expires?: Duration }): Promise<Grant[]> {
    return this.record("approve", { ...options, question });
  }

  /** Refuses a request, and with `always` later ones for the same host. */
  async deny(question: string, options?: { always?: boolean }): Promise<void> {
    await this.call("deny", { ...options, question });
  }
}
