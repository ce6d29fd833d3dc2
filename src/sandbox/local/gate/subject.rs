//! What the gate is given to check, and the differences that it finds.

use std::path::Path;

use crate::init::wire::Inside;
use crate::record::Observed;

/// The process at the gate, and what it must match. The pids come from the kernel.
pub struct Subject<'a> {
    pub init: Option<i32>,
    pub worker: Option<i32>,
    pub inside: Option<&'a Inside>,
    /// The scope, if there is to be one.
    pub unit: Option<&'a str>,
    /// The file from which init was started.
    pub init_file: &'a Path,
    /// The pinned engine.
    pub tool: Option<&'a Path>,
}

#[derive(Default)]
pub struct Differences(pub Vec<String>);

impl Differences {
    pub fn require(&mut self, holds: bool, otherwise: impl FnOnce() -> String) {
        self.0.extend((!holds).then(otherwise));
    }

    pub fn private(&mut self, seen: &Observed, kind: &str, called: &str) {
        let private = seen.namespaces.get(kind).is_some_and(|namespace| namespace.private);
        self.require(private, || format!("it shares the host's {called} namespace"));
    }
}
