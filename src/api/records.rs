//! What a harness reads. The common fields have methods, and `to_json` has all of them.

use serde::Serialize;

use super::names::{Answer, Ending, GrantState, Outcome, Refusal, State};
use crate::base::Error;
use crate::record::{EventKind, Lifecycle, RelayEvent, evidence, grant, receipt};

/// The record of an attempt: what was asked for, what the host saw, and how it ended.
#[derive(Debug, Clone)]
pub struct Evidence(pub(super) Box<evidence::Evidence>);

impl Evidence {
    /// Where the attempt was in its life when this was read.
    pub fn state(&self) -> State {
        State::of(self.0.state)
    }

    /// What ended it, once something has.
    pub fn ending(&self) -> Option<Ending> {
        self.0.outcome.as_ref().map(|outcome| Ending::of(outcome.kind))
    }

    /// The status with which `immure run` would exit, once it has ended.
    pub fn status(&self) -> Option<u8> {
        self.0.outcome.as_ref().map(|outcome| outcome.status)
    }

    /// Why immure stopped or lost it.
    pub fn reason(&self) -> Option<&Error> {
        self.0.outcome.as_ref()?.reason.as_ref()
    }

    /// What its confinement does not cover, such as memory on a host without systemd.
    pub fn gaps(&self) -> &[String] {
        &self.0.gaps
    }

    /// All of it, as `immure inspect --json` prints it and `immure schema evidence` describes it.
    pub fn to_json(&self) -> String {
        json(&self.0)
    }
}

/// The record of one operation of the relay.
#[derive(Debug, Clone)]
pub struct Receipt(pub(super) Box<receipt::Receipt>);

impl Receipt {
    /// The id of the grant that allowed it, or that came closest.
    pub fn grant(&self) -> Option<&str> {
        self.0.grant.as_deref()
    }

    /// What the worker asked for, escaped and cut to 512 bytes.
    pub fn operation(&self) -> &str {
        &self.0.operation
    }

    /// `None` while the operation is open.
    pub fn outcome(&self) -> Option<Outcome> {
        self.0.outcome.map(Outcome::of)
    }

    /// Why it was refused, if it was.
    pub fn refusal(&self) -> Option<Refusal> {
        self.0.refusal.map(Refusal::of)
    }

    /// All of it, as a line of `immure receipts --json`.
    pub fn to_json(&self) -> String {
        json(&self.0)
    }
}

/// A grant as it stands.
#[derive(Debug, Clone)]
pub struct GrantStatus(Box<grant::GrantStatus>);

impl GrantStatus {
    pub(super) fn of(inner: grant::GrantStatus) -> Self {
        Self(inner.into())
    }

    /// The name by which it is revoked.
    pub fn id(&self) -> &str {
        &self.0.id
    }

    /// Whether it still gives authority.
    pub fn state(&self) -> GrantState {
        GrantState::of(self.0.state)
    }

    /// How many operations it has admitted.
    pub fn used(&self) -> u64 {
        self.0.used
    }

    /// The loopback port inside that leads to an `http` or a `port` grant.
    pub fn port(&self) -> Option<u16> {
        self.0.port
    }

    /// All of it, as `immure grants --json` has it.
    pub fn to_json(&self) -> String {
        json(&self.0)
    }
}

/// A host that the worker wants and no grant covers. See [`Run::ask`](crate::Run::ask).
#[derive(Debug, Clone)]
pub struct Question(pub(super) Box<grant::Question>);

impl Question {
    /// The host that an approval would allow.
    pub fn host(&self) -> &str {
        &self.0.host
    }

    /// The port that an approval would allow.
    pub fn port(&self) -> u16 {
        self.0.port
    }
}

/// Something that happened to an attempt.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Event {
    /// The attempt has its record.
    Starting,
    /// It waits for its cluster or for a link that is down, for this reason. There is none when the
    /// link is back.
    Waiting(Option<String>),
    /// The worker has passed the gate.
    Running,
    /// This port inside can be reached on the host's loopback.
    Published(u16),
    /// An operation ended or was refused.
    Receipt(Receipt),
    /// A grant was added to the running attempt.
    Granted(GrantStatus),
    /// A grant was revoked, and its operations are cut.
    Revoked(GrantStatus),
    /// A request waits for an answer.
    Asked(Question),
    /// A question is closed.
    Answered(Question, Answer),
    /// The last event.
    Ended(Ending),
}

impl Event {
    pub(super) fn of(happening: EventKind) -> Self {
        match happening {
            EventKind::Lifecycle(step) => match step {
                Lifecycle::Starting => Self::Starting,
                Lifecycle::Waiting { reason } => Self::Waiting(reason),
                Lifecycle::Running => Self::Running,
                Lifecycle::Published { port, .. } => Self::Published(port),
                Lifecycle::Ended { outcome, .. } => Self::Ended(Ending::of(outcome.kind)),
            },
            EventKind::Relay(event) => match event {
                RelayEvent::Receipt(receipt) => Self::Receipt(Receipt(receipt.into())),
                RelayEvent::Granted(grant) => Self::Granted(GrantStatus::of(grant)),
                RelayEvent::Revoked(grant) => Self::Revoked(GrantStatus::of(grant)),
                RelayEvent::Asked(question) => Self::Asked(Question(question.into())),
                RelayEvent::Answered { question, answer } => {
                    Self::Answered(Question(question.into()), Answer::of(answer))
                }
            },
        }
    }
}

fn json(record: &impl Serialize) -> String {
    serde_json::to_string(record).expect("a record holds only what JSON can")
}
