//! Results of keyed calls, a file for each: the digest of the values, then the reply as it is sent.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::wire::CallReply;
use crate::base::Result;
use crate::base::dirs::{self, StagedFile};
use crate::base::text::sha256_hex;
use crate::relay::shared::Relay;

const KEYS: &str = "keys";
const MAX_KEYS: usize = 4096;
/// Past this much, a result keeps its exit status and loses any output that is not short.
const MAX_BYTES: u64 = 64 << 20;
const SHORT: usize = 2048;

/// An exclusive claim on an idempotency key. A second call with that key waits for the first.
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
    pub fn recorded(&self) -> Result<Option<CallReply>, String> {
        let bytes = match fs::read(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            bytes => bytes.map_err(|error| format!("the key's record cannot be read: {error}"))?,
        };
        let message = (bytes.strip_prefix(self.values.as_bytes()))
            .ok_or("the key was used with other values")?;
        let reply = CallReply::read(message).map_err(|_| "the key's record is damaged")?;
        Ok(Some(reply))
    }

    /// Stores the result, and returns once it is durable.
    pub async fn record(&self, reply: &CallReply) -> io::Result<()> {
        let (path, values, reply) = (self.path.clone(), self.values.clone(), reply.clone());
        let staged = move || stage(&path, &values, reply);
        // Renamed here and not on the thread, so that a write which was cut cannot land late.
        tokio::task::spawn_blocking(staged).await??.commit()?;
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

fn stage(path: &Path, values: &str, mut reply: CallReply) -> io::Result<StagedFile<'static>> {
    let dir = path.parent().unwrap_or(path);
    dirs::create_private(dir).map_err(io::Error::other)?;
    let sizes: Vec<u64> = (fs::read_dir(dir)?.flatten())
        .map(|entry| entry.metadata().map_or(0, |file| file.len()))
        .collect();
    if sizes.len() >= MAX_KEYS && !path.exists() {
        return Err(io::Error::other(format!("an attempt has at most {MAX_KEYS} keys")));
    }
    if sizes.iter().sum::<u64>() > MAX_BYTES && reply.stdout.len() + reply.stderr.len() > SHORT {
        let stderr = b"immure: the call ran, and its output was not kept\n".to_vec();
        reply = CallReply { status: reply.status, stdout: Vec::new(), stderr };
    }
    StagedFile::write(rustix::fs::CWD, path, 0o600, |mut file| {
        file.write_all(&[values.as_bytes(), &reply.encode()].concat())?;
        file.sync_data()
    })
}

/// Copies the stored results for a resumed worker, which may repeat a call with the same key.
pub fn inherit_keys(from: &Path, to: &Path) -> io::Result<()> {
    let entries = match fs::read_dir(from.join(KEYS)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        entries => entries?,
    };
    dirs::create_private(&to.join(KEYS)).map_err(io::Error::other)?;
    for entry in entries {
        let entry = entry?;
        fs::copy(entry.path(), to.join(KEYS).join(entry.file_name()))?;
    }
    Ok(())
}
