//! Results of keyed calls, a file for each: the digest of the values, then the reply as it is sent.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::wire::Reply;
use crate::relay::Relay;
use crate::text::sha256_hex;

const KEYS: &str = "keys";
const MOST_KEYS: usize = 4096;
/// Past this much, a result keeps its exit status and loses any output that is not short.
const MOST_BYTES: u64 = 64 << 20;
const SHORT: usize = 2048;

/// The sole right to a key. A second call with it waits for the first.
pub struct Key {
    relay: Relay,
    path: PathBuf,
    values: String,
}

impl Key {
    pub async fn claim(
        relay: &Relay,
        grant: &str,
        key: &str,
        values: &BTreeMap<String, String>,
    ) -> Self {
        let name = sha256_hex(serde_json::json!([grant, key]).to_string().as_bytes());
        let path = relay.config.dir.join(KEYS).join(name);
        relay.until(|state| state.busy_keys.insert(path.clone())).await;
        let values = sha256_hex(serde_json::json!(values).to_string().as_bytes());
        Self { relay: relay.clone(), path, values }
    }

    /// The result of an earlier call with this key, or why the key cannot be used.
    pub fn recorded(&self) -> Result<Option<Reply>, String> {
        let bytes = match fs::read(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            bytes => bytes.map_err(|error| format!("the key's record cannot be read: {error}"))?,
        };
        let message = (bytes.strip_prefix(self.values.as_bytes()))
            .ok_or("the key was used with other values")?;
        let reply = Reply::read(message).map_err(|_| "the key's record is damaged")?;
        Ok(Some(reply))
    }

    /// Returns once the record is durable.
    pub async fn record(&self, reply: &Reply) -> io::Result<()> {
        let (path, values, reply) = (self.path.clone(), self.values.clone(), reply.clone());
        let staged = move || stage(&path, &values, reply);
        // Renamed here and not on the thread, so that a write which was cut cannot land late.
        tokio::task::spawn_blocking(staged).await??.persist(&self.path)?;
        let dir = self.relay.config.dir.clone();
        let sync =
            move || [dir.join(KEYS), dir].iter().try_for_each(|d| fs::File::open(d)?.sync_all());
        tokio::task::spawn_blocking(sync).await?
    }

    /// Frees the key of a call that is known not to have started.
    pub fn forget(self) {
        let _ = fs::remove_file(&self.path);
    }
}

impl Drop for Key {
    fn drop(&mut self) {
        self.relay.state().busy_keys.remove(&self.path);
        self.relay.changed.notify_waiters();
    }
}

fn stage(path: &Path, values: &str, mut reply: Reply) -> io::Result<tempfile::NamedTempFile> {
    let dir = path.parent().unwrap_or(path);
    crate::dirs::create_private(dir).map_err(io::Error::other)?;
    let sizes: Vec<u64> = (fs::read_dir(dir)?.flatten())
        .map(|entry| entry.metadata().map_or(0, |file| file.len()))
        .collect();
    if sizes.len() >= MOST_KEYS && !path.exists() {
        return Err(io::Error::other(format!("an attempt has at most {MOST_KEYS} keys")));
    }
    if sizes.iter().sum::<u64>() > MOST_BYTES && reply.stdout.len() + reply.stderr.len() > SHORT {
        let stderr = b"immure: the call ran, and its output was not kept\n".to_vec();
        reply = Reply { status: reply.status, stdout: Vec::new(), stderr };
    }
    let mut file = tempfile::NamedTempFile::new_in(dir)?;
    file.write_all(&[values.as_bytes(), &reply.encode()].concat())?;
    file.as_file().sync_data()?;
    Ok(file)
}

/// A resumed worker may ask again with the keys that it used before.
pub fn inherit_keys(from: &Path, to: &Path) -> io::Result<()> {
    let entries = match fs::read_dir(from.join(KEYS)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        entries => entries?,
    };
    crate::dirs::create_private(&to.join(KEYS)).map_err(io::Error::other)?;
    for entry in entries {
        let entry = entry?;
        fs::copy(entry.path(), to.join(KEYS).join(entry.file_name()))?;
    }
    Ok(())
}
