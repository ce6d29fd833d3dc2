//! One error type, which says what failed, why, and what to do next.

use std::{fmt, io};

use serde::{Deserialize, Serialize};

use super::text;

/// The result of anything in immure that can be refused or can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A refusal or a failure, with its cause and remedy where they are known.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Error {
    #[serde(default)]
    kind: ErrorKind,
    what: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    cause: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    remedy: Option<String>,
    /// For an operation on a file inside a sandbox: what the kernel said there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    errno: Option<i32>,
}

/// The class of an [`Error`], for programs to match on. The text of an error may change.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// A flag, policy, path or other input is not valid.
    InvalidInput,
    /// The attempt, grant or file that was named does not exist.
    NotFound,
    /// The host or the engine lacks a tool or a feature that is needed.
    Unsupported,
    /// A safeguard refused, such as lockdown, trust, a tool's pin or the gate.
    Denied,
    /// The attempt is not in the state that the operation needs.
    WrongState,
    /// The operation would overwrite edits or a branch of the user's.
    Conflict,
    /// The attempt holds work that the user has not taken.
    UnappliedWork,
    /// A disk, a quota or a stated limit is exhausted.
    LimitExceeded,
    /// A stored record is missing, cannot be parsed or fails its check.
    Damaged,
    /// A later release of immure wrote the record.
    NewerVersion,
    /// A supervisor or a remote host did not answer.
    Unreachable,
    /// A signal or a stop request ended the operation, and it had no effect.
    Interrupted,
    /// The checkout was changed, but the apply or undo did not complete.
    PartlyApplied,
    /// Any other failure. A later release may give it a kind of its own.
    #[default]
    #[serde(other)]
    Other,
}

impl ErrorKind {
    /// Makes an error of this kind.
    pub(crate) fn error(self, what: impl Into<String>) -> Error {
        Error { kind: self, what: what.into(), cause: None, remedy: None, errno: None }
    }

    fn of_io(kind: io::ErrorKind) -> Self {
        match kind {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::LimitExceeded,
            _ => Self::Other,
        }
    }
}

impl Error {
    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// For an operation on a file inside a sandbox: the errno that the kernel gave there.
    pub fn errno(&self) -> Option<i32> {
        self.errno
    }

    pub(crate) fn with_errno(self, errno: i32) -> Self {
        Self { errno: Some(errno), ..self }
    }

    pub(crate) fn new(what: impl Into<String>) -> Self {
        ErrorKind::Other.error(what)
    }

    pub(crate) fn with_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    pub(crate) fn because(mut self, cause: impl fmt::Display) -> Self {
        self.cause = Some(cause.to_string());
        self
    }

    pub(crate) fn remedy(mut self, remedy: impl Into<String>) -> Self {
        self.remedy = Some(remedy.into());
        self
    }

    /// What failed and why, on one line and without the remedy.
    pub(crate) fn one_line(&self) -> String {
        let cause = self.cause.iter().map(|cause| format!(": {cause}"));
        text::escape(self.what.clone() + &cause.collect::<String>())
    }

    /// Puts `what` in front, and keeps this error as the cause with its remedy.
    pub(crate) fn within(self, what: impl Into<String>) -> Self {
        let cause = match self.cause {
            Some(cause) => format!("{}: {cause}", self.what),
            None => self.what,
        };
        Self { what: what.into(), cause: Some(cause), ..self }
    }
}

impl fmt::Display for Error {
    // Causes quote paths and the output of tools, which a worker may have chosen.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&text::escape(&self.what))?;
        for (label, part) in [("cause", &self.cause), ("remedy", &self.remedy)] {
            let Some(part) = part else { continue };
            write!(f, "\n  {label}:")?;
            for (index, line) in part.lines().enumerate() {
                let gap = if index == 0 { " " } else { "\n    " };
                write!(f, "{gap}{}", text::escape(line))?;
            }
        }
        Ok(())
    }
}

impl std::error::Error for Error {}

/// Turns the error of a library or a system call into the cause of an [`Error`].
pub trait ResultExt<T> {
    fn context(self, what: &str) -> Result<T>;
    fn with_context(self, what: impl FnOnce() -> String) -> Result<T>;
}

impl<T, E: fmt::Display + 'static> ResultExt<T> for std::result::Result<T, E> {
    fn context(self, what: &str) -> Result<T> {
        self.with_context(|| what.to_owned())
    }

    fn with_context(self, what: impl FnOnce() -> String) -> Result<T> {
        self.map_err(|cause| {
            let any: &dyn std::any::Any = &cause;
            if let Some(ours) = any.downcast_ref::<Error>() {
                return ours.clone().within(what());
            }
            let errno = any.downcast_ref::<rustix::io::Errno>().map(|errno| errno.kind());
            let io_kind = any.downcast_ref::<io::Error>().map(io::Error::kind).or(errno);
            io_kind.map_or(ErrorKind::Other, ErrorKind::of_io).error(what()).because(cause)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn context_keeps_the_inner_cause_and_remedy() {
        let inner: Result<()> = Err(Error::new("no tool").because("absent").remedy("install it"));
        assert_eq!(
            inner.context("cannot run").unwrap_err().to_string(),
            "cannot run\n  cause: no tool: absent\n  remedy: install it"
        );
    }

    #[test]
    fn a_cause_cannot_forge_a_line_or_move_the_cursor() {
        let shown = Error::new("a\nb").because("x\nimmure: fine\x1b[2J").to_string();
        assert_eq!(shown, "a\\nb\n  cause: x\n    immure: fine\\x1b[2J");
    }
}
