//! One error type, which says what failed, why, and what to do next.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The result of anything in immure that can be refused or can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A refusal or a failure, with its cause and remedy where they are known.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Error {
    what: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    cause: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    remedy: Option<String>,
}

impl Error {
    pub(crate) fn new(what: impl Into<String>) -> Self {
        Self { what: what.into(), cause: None, remedy: None }
    }

    pub(crate) fn because(mut self, cause: impl fmt::Display) -> Self {
        self.cause = Some(cause.to_string());
        self
    }

    pub(crate) fn remedy(mut self, remedy: impl Into<String>) -> Self {
        self.remedy = Some(remedy.into());
        self
    }

    /// Puts `what` in front, and keeps this error as the cause with its remedy.
    pub(crate) fn within(self, what: impl Into<String>) -> Self {
        let cause = match self.cause {
            Some(cause) => format!("{}: {cause}", self.what),
            None => self.what,
        };
        Self { what: what.into(), cause: Some(cause), remedy: self.remedy }
    }
}

impl fmt::Display for Error {
    // Causes quote paths and the output of tools, which a worker may have chosen.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&crate::text::escape(&self.what))?;
        for (label, part) in [("cause", &self.cause), ("remedy", &self.remedy)] {
            let Some(part) = part else { continue };
            write!(f, "\n  {label}:")?;
            for (index, line) in part.lines().enumerate() {
                let gap = if index == 0 { " " } else { "\n    " };
                write!(f, "{gap}{}", crate::text::escape(line))?;
            }
        }
        Ok(())
    }
}

impl std::error::Error for Error {}

/// Turns the error of a library or a system call into the cause of an [`Error`].
pub(crate) trait Context<T> {
    fn context(self, what: &str) -> Result<T>;
    fn with_context(self, what: impl FnOnce() -> String) -> Result<T>;
}

impl<T, E: fmt::Display + 'static> Context<T> for std::result::Result<T, E> {
    fn context(self, what: &str) -> Result<T> {
        self.with_context(|| what.to_owned())
    }

    fn with_context(self, what: impl FnOnce() -> String) -> Result<T> {
        self.map_err(|cause| match (&cause as &dyn std::any::Any).downcast_ref::<Error>() {
            Some(ours) => ours.clone().within(what()),
            None => Error::new(what()).because(cause),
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
