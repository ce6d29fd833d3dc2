//! Compares a bundle with its manifest, and its records with each other.

use std::fmt;
use std::io::Read;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::manifest::{EVIDENCE, MANIFEST, Manifest, RECEIPTS, SIGNATURE, VERSION};
use super::read::{self, Contents};
use super::signature::{self, Signature, Trust};
use crate::base::{ErrorKind, Result};

#[derive(Debug, Serialize)]
pub struct Verification {
    version: u32,
    pub intact: bool,
    pub problems: Vec<String>,
    pub attempt: Option<Attempt>,
    pub files: Vec<String>,
    pub signature: Signature,
    /// What an intact bundle still does not show.
    pub notes: Vec<String>,
}

/// What the bundle says that it is about.
#[derive(Debug, Serialize)]
pub struct Attempt {
    id: String,
    engine: String,
    state: String,
    outcome: String,
}

/// Checks a bundle. A failed check is in the result; `Err` means that it could not be made.
pub fn verify(tar: impl Read, trust: &Trust) -> Result<Verification> {
    let mut found = Verification {
        version: 1,
        intact: false,
        problems: Vec::new(),
        attempt: None,
        files: Vec::new(),
        signature: Signature::Absent,
        notes: Vec::new(),
    };
    match read::read(tar) {
        Ok(contents) => found.examine(&contents, trust)?,
        Err(error) => {
            found.problems.push(format!("this is not a sound bundle: {:.200}", error.to_string()))
        }
    }
    found.intact = found.problems.is_empty();
    if found.intact {
        found.notes.push(limits_of(&found.signature).to_owned());
    }
    Ok(found)
}

impl Verification {
    fn examine(&mut self, contents: &Contents, trust: &Trust) -> Result<()> {
        let Some(listing) = contents.kept.get(MANIFEST) else {
            self.problems.push(format!("{MANIFEST} is missing"));
            return Ok(());
        };
        refuse_newer(listing)?;
        if let Some(signed) = contents.kept.get(SIGNATURE) {
            self.signature = signature::check(listing, signed, trust)?;
        }
        self.problems.extend(signature_problem(&self.signature, trust));
        match serde_json::from_slice::<Manifest>(listing) {
            Ok(manifest) if manifest.version == VERSION => {
                self.compare_files(&manifest, contents);
                self.compare_records(&manifest, contents);
                self.notes = manifest.notes;
            }
            Ok(_) => self.problems.push(format!("{MANIFEST} has an unknown version")),
            Err(error) => {
                self.problems.push(format!("{MANIFEST} is damaged: {:.200}", error.to_string()))
            }
        }
        Ok(())
    }

    fn compare_files(&mut self, manifest: &Manifest, contents: &Contents) {
        for (name, listed) in &manifest.files {
            match contents.digests.get(name) {
                Some(actual) if actual == listed => self.files.push(name.clone()),
                Some(_) => self.problems.push(format!("{name} was changed")),
                None => self.problems.push(format!("{name} was removed")),
            }
        }
        let is_listed = |name: &String| {
            manifest.files.contains_key(name) || name == MANIFEST || name == SIGNATURE
        };
        let added = contents.digests.keys().filter(|name| !is_listed(name));
        self.problems.extend(added.map(|name| format!("{name} was added")));
    }

    /// Checks the records against each other. That catches a change that came with a new manifest.
    fn compare_records(&mut self, manifest: &Manifest, contents: &Contents) {
        let parsed =
            contents.kept.get(EVIDENCE).and_then(|bytes| serde_json::from_slice(bytes).ok());
        let Some(evidence): Option<Value> = parsed else {
            return self.problems.push(format!("there is no readable {EVIDENCE}"));
        };
        let text = |pointer| evidence.pointer(pointer).and_then(Value::as_str);
        if text("/id") != Some(&manifest.attempt) {
            self.problems.push(format!("{EVIDENCE} is of another attempt than {MANIFEST}"));
        }
        let log = contents.kept.get(RECEIPTS).map_or(&[][..], Vec::as_slice);
        match crate::relay::History::parse(log) {
            Ok(history) if history.summary.head.as_deref() == text("/relay/head") => {}
            Ok(_) => self.problems.push(format!("{RECEIPTS} does not end where {EVIDENCE} says")),
            Err(error) => {
                self.problems.push(format!("{RECEIPTS}: {}", error.to_string().replace("\n ", ";")))
            }
        }
        let [id, engine, state, outcome] = ["/id", "/engine", "/state", "/outcome/kind"]
            .map(|at| text(at).unwrap_or("unknown").to_owned());
        self.attempt = Some(Attempt { id, engine, state, outcome });
    }
}

fn refuse_newer(manifest: &[u8]) -> Result<()> {
    #[derive(Deserialize)]
    struct Head {
        version: u32,
    }
    match serde_json::from_slice(manifest) {
        Ok(Head { version }) if version > VERSION => Err(ErrorKind::NewerVersion
            .error("cannot check this bundle")
            .because(format!("a newer immure wrote it, in format {version}"))
            .remedy("upgrade immure")),
        _ => Ok(()),
    }
}

fn signature_problem(signature: &Signature, trust: &Trust) -> Option<String> {
    match (signature, trust) {
        (Signature::Invalid, _) => Some(format!("the signature does not match {MANIFEST}")),
        (_, Trust::Unstated) | (Signature::Trusted { .. }, _) => None,
        (Signature::Absent, _) => Some("it is unsigned, and you asked for a signature".to_owned()),
        (Signature::Valid { key }, _) => {
            Some(format!("it is signed by {key}, which you did not name"))
        }
    }
}

fn limits_of(signature: &Signature) -> &'static str {
    match signature {
        Signature::Absent | Signature::Invalid => {
            "an unsigned bundle shows only that its files agree with each other. It does not show \
             who made it or that the run took place: anyone can change a file and write a new manifest"
        }
        Signature::Valid { .. } => {
            "anyone can sign a changed bundle anew, so say whose key you expect with --key or --signers"
        }
        Signature::Trusted { .. } => {
            "the signature shows who vouches for these records, not that their host was honest"
        }
    }
}

impl fmt::Display for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { id, engine, state, outcome } = self;
        write!(f, "{id:.64} on {engine:.32}: {state:.32}, {outcome:.32}")
    }
}
