//! Redacts secrets from what goes back to the worker, for upstreams that echo them.
//!
//! The length is kept, so framing stays valid. Only a secret's exact bytes are found.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;

/// A shorter value is no real secret, and redacting it would garble ordinary text.
const MIN_LENGTH: usize = 8;

/// A chunk that ends in fewer of a secret's first bytes than this is not held back, because a
/// stream must not stall whenever it pauses after an `s`. The rest is still redacted when it comes.
const HOLD_FROM: usize = 4;

#[derive(Clone, Default)]
pub struct Redactor {
    secrets: Vec<Arc<[u8]>>,
    /// How many secrets were replaced.
    count: Arc<AtomicU64>,
    /// The end of the input so far, as it came, where that could be the start of a secret.
    tail: Vec<u8>,
    /// What is to be sent for the last bytes of `tail`, which have not been sent yet.
    held: Vec<u8>,
}

impl Redactor {
    pub fn new(secrets: impl IntoIterator<Item = Arc<[u8]>>) -> Self {
        let secrets = secrets
            .into_iter()
            .filter(|secret| secret.len() >= MIN_LENGTH && !is_word(secret))
            .collect();
        Self { secrets, ..Self::default() }
    }

    /// Has each replacement counted in `count`.
    pub fn counting(self, count: Arc<AtomicU64>) -> Self {
        Self { count, ..self }
    }

    pub fn is_empty(&self) -> bool {
        self.secrets.is_empty()
    }

    /// Redacts a complete text. `None` if it holds no secret.
    pub fn redact(&self, text: &[u8]) -> Option<Vec<u8>> {
        let mut redacted = None;
        for secret in &self.secrets {
            // Occurrences can overlap, so each search starts one byte after the last match.
            let find = |from: usize| Some(from + memchr::memmem::find(&text[from..], secret)?);
            for start in std::iter::successors(find(0), |start| find(start + 1)) {
                redacted.get_or_insert_with(|| text.to_vec())[start..][..secret.len()].fill(b'*');
                self.count.fetch_add(1, Ordering::Relaxed);
            }
        }
        redacted
    }

    /// Redacts the next chunk of a stream, and returns what may be sent now.
    pub fn pass(&mut self, chunk: Bytes) -> Bytes {
        if self.is_empty() {
            return chunk;
        }
        let sent = self.tail.len() - self.held.len();
        let input =
            if self.tail.is_empty() { chunk } else { [&self.tail, &*chunk].concat().into() };
        let mut output = self.redact(&input).map_or_else(|| input.clone(), Bytes::from);
        if self.held.contains(&b'*') {
            let mut merged = output.to_vec();
            let pairs = merged[sent..].iter_mut().zip(&self.held);
            pairs.filter(|(_, held)| **held == b'*').for_each(|(byte, _)| *byte = b'*');
            output = merged.into();
        }
        let partial = self.longest_partial(&input);
        let from = input.len() - partial;
        let release = if partial < HOLD_FROM { input.len() } else { from.max(sent) };
        self.tail = input[from..].to_vec();
        self.held = output[release..].to_vec();
        output.slice(sent..release)
    }

    /// What was still held back when the stream ended.
    pub fn finish(&mut self) -> Bytes {
        self.tail.clear();
        std::mem::take(&mut self.held).into()
    }

    fn longest_partial(&self, input: &[u8]) -> usize {
        let partial = |secret: &Arc<[u8]>| {
            let end = &input[input.len().saturating_sub(secret.len() - 1)..];
            let start = (0..end.len()).find(|at| secret.starts_with(&end[*at..]));
            start.map_or(0, |start| end.len() - start)
        };
        self.secrets.iter().map(partial).max().unwrap_or(0)
    }
}

/// Whether a key is an ordinary word, such as the `placeholder` that local model servers suggest.
/// Redacting it would garble the replies that use that word.
fn is_word(key: &[u8]) -> bool {
    const MAX_WORD: usize = 15;
    let is_cased =
        key[1..].iter().all(u8::is_ascii_lowercase) || key.iter().all(u8::is_ascii_uppercase);
    key.len() <= MAX_WORD && key[0].is_ascii_alphabetic() && is_cased
}

/// Whether the name of a variable or a header says that its value is a secret.
pub fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    ["TOKEN", "KEY", "SECRET", "PASS", "CREDENTIAL", "AUTH"].iter().any(|word| name.contains(word))
}
