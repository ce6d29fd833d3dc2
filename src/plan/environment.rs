//! The worker's environment variables. None is inherited.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use serde::{Serialize, Serializer};

#[derive(Debug, Clone, Default)]
pub struct Environment(BTreeMap<String, Value>);

#[derive(Debug, Clone)]
struct Value {
    text: OsString,
    /// The user gave it, so it may be a secret and is never recorded.
    private: bool,
}

impl Environment {
    /// Sets a variable of immure's own, unless the user has.
    pub fn set(&mut self, name: &str, text: impl Into<OsString>) {
        if !self.0.get(name).is_some_and(|value| value.private) {
            self.0.insert(name.to_owned(), Value { text: text.into(), private: false });
        }
    }

    pub fn set_private(&mut self, name: &str, text: impl Into<OsString>) {
        self.0.insert(name.to_owned(), Value { text: text.into(), private: true });
    }

    pub fn unset(&mut self, name: &str) {
        self.0.remove(name);
    }

    /// Puts `word` first in a list of options, before any of the user's.
    pub fn prepend_word(&mut self, name: &str, word: String) {
        match self.0.get_mut(name) {
            Some(value) => value.text = [word.as_ref(), &*value.text].join(" ".as_ref()),
            None => self.set(name, word),
        }
    }

    pub fn get(&self, name: &str) -> Option<&OsStr> {
        self.0.get(name).map(|value| value.text.as_os_str())
    }

    /// `NAME=value` entries, as `execve` takes them.
    pub fn entries(&self) -> Vec<OsString> {
        let entry =
            |(name, value): (&String, &Value)| [name.as_ref(), &*value.text].join("=".as_ref());
        self.0.iter().map(entry).collect()
    }
}

impl Serialize for Environment {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let shown =
            |value: &Value| (!value.private).then(|| value.text.to_string_lossy().into_owned());
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, shown(value))))
    }
}
