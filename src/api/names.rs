//! The closed sets of names. Each displays as it is spelled in JSON.

use crate::policy;
use crate::record::{evidence, grant, receipt};
use crate::service::files;

/// A public twin of an inner enum, without the traits of other crates that the inner one has.
macro_rules! twin {
    ($(#[$doc:meta])* $name:ident of $inner:ty { $($(#[$variant_doc:meta])* $variant:ident,)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $name { $($(#[$variant_doc])* $variant,)* }

        impl $name {
            #[allow(dead_code, reason = "some names are only ever given, and never read back")]
            pub(super) fn of(inner: $inner) -> Self {
                match inner { $(<$inner>::$variant => Self::$variant,)* }
            }

            pub(super) fn inner(self) -> $inner {
                match self { $(Self::$variant => <$inner>::$variant,)* }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                serde::Serialize::serialize(&self.inner(), f)
            }
        }
    };
}

macro_rules! define_engine {
    ($($(#[$doc:meta])* $name:ident in $module:ident,)*) => {
        twin! {
            /// The mechanism that confines a worker.
            Engine of policy::EngineKind { $($(#[$doc])* $name,)* }
        }
    };
}
policy::engine::with_engines!(define_engine);

twin! {
    /// One respect in which a worker is confined.
    Axis of policy::Axis {
        /// Only enumerated paths can be read or written.
        Filesystem,
        /// Only the relay can be reached.
        Network,
        /// Other processes can be neither seen nor signalled.
        Process,
        /// No capabilities, no new privileges, and not uid 0.
        Privileges,
        /// The seccomp deny-list.
        Syscalls,
    }
}

twin! {
    /// Where an attempt is in its life.
    State of evidence::State {
        /// The worker has not passed the gate yet.
        Starting,
        /// The worker has passed the gate.
        Running,
        /// A scan of the host found none of its processes.
        Settled,
        /// Its supervisor is gone, and no scan has found it empty.
        Unknown,
    }
}

twin! {
    /// What ended an attempt.
    Ending of evidence::OutcomeKind {
        /// The worker exited.
        Exited,
        /// A signal that immure did not send ended the worker.
        Signalled,
        /// The timeout passed.
        Deadline,
        /// It was stopped, on request or for passing a disk limit.
        Cancelled,
        /// The kernel killed a process at the memory limit, and the worker failed.
        OutOfMemory,
        /// The worker never started.
        Refused,
        /// The supervisor or init died.
        Lost,
    }
}

twin! {
    /// How an operation of the relay ended.
    Outcome of receipt::OperationOutcome {
        /// It had no authority.
        Refused,
        /// It was authorised, and is known not to have started.
        Failed,
        /// It was executed, and the whole reply was delivered to the worker's side.
        Acknowledged,
        /// It was executed, and the reply was not delivered.
        Unacknowledged,
        /// It was started and then cut. It may have taken effect.
        Cancelled,
        /// It was started, and a fault or crash hid the rest. It may have taken effect.
        Unknown,
    }
}

twin! {
    /// Why an operation had no authority.
    Refusal of grant::Refusal {
        /// No grant covers it.
        UnknownGrant,
        /// The grant's time is over.
        GrantExpired,
        /// The grant was withdrawn.
        GrantRevoked,
        /// The grant's uses or bytes are spent.
        GrantAlreadyConsumed,
        /// The grant does not allow this operation.
        GrantOpMismatch,
    }
}

twin! {
    /// Whether a grant still gives authority.
    GrantState of grant::GrantState {
        /// It does.
        Active,
        /// Its time is over.
        Expired,
        /// It was withdrawn.
        Revoked,
        /// Its uses or bytes are spent.
        Consumed,
    }
}

twin! {
    /// How a question was closed.
    Answer of grant::Answer {
        /// A grant now covers the host.
        Approved,
        /// It was refused.
        Denied,
        /// The time ran out, or the attempt ended.
        Unanswered,
    }
}

twin! {
    /// The type of a file.
    FileKind of files::FileKind {
        /// A regular file.
        File,
        /// A directory.
        Directory,
        /// A symbolic link.
        Symlink,
        /// A device, a FIFO or a socket.
        Other,
    }
}
