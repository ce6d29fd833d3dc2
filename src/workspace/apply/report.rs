//! What an apply or an undo did.

use std::path::PathBuf;

use crate::workspace::path::RelPath;
use crate::workspace::review::{HeldBack, Status};

#[derive(Debug, Default)]
pub struct Applied {
    /// Whether `effects` took place. Not in a dry run, nor when a conflict stopped the apply.
    pub done: bool,
    pub effects: Vec<Effect>,
    pub conflicts: Vec<Conflict>,
    pub held: Vec<HeldBack>,
    pub ignored: u64,
    /// Some of the work was applied before, and is not offered again.
    pub is_repeat: bool,
    /// The worker made commits, which an apply leaves behind.
    pub has_commits: bool,
    /// An earlier apply had been interrupted, and was taken back before this one.
    pub recovered: Option<Undone>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Effect {
    pub path: RelPath,
    pub action: Action,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    /// Just as the worker left it.
    Taken(Status),
    /// With the user's own edits.
    Merged,
    /// Written with conflict markers.
    Marked,
}

impl Action {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Taken(status) => status.as_str(),
            Self::Merged => "merged",
            Self::Marked => "marked",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Conflict {
    pub path: RelPath,
    pub reason: String,
    pub can_be_marked: bool,
}

#[derive(Debug, Default)]
pub struct Undone {
    pub restored: Vec<RelPath>,
    /// Paths that the user changed after an interrupted apply. They stay as they are.
    pub left: Vec<RelPath>,
    /// Where the earlier versions of those were put.
    pub rescued: Option<PathBuf>,
}
