//! Reads a log back, checking its chain.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::chain::Chain;
use super::ledger::Ledger;
use super::log::{LOG, Log};
use crate::base::{ErrorKind, Result, ResultExt};
use crate::record::{Grant, GrantStatus, Receipt, Summary};

const MAX_LINE: u64 = 4 << 20;

/// All that a log says.
#[derive(Debug, Default)]
pub struct History {
    /// In the order of their numbers, the open ones included.
    pub receipts: Vec<Receipt>,
    pub summary: Summary,
    grants: Vec<Grant>,
}

impl History {
    pub fn parse(log: &[u8]) -> Result<Self> {
        let (mut replay, mut receipts) = (Replay::default(), Vec::new());
        replay.feed(log, |receipt| receipts.push(receipt))?;
        Ok(replay.into_history(receipts))
    }

    pub fn grants(&self, now: Timestamp) -> Vec<GrantStatus> {
        self.grants.iter().map(|grant| grant.status(now)).collect()
    }
}

/// The history in a relay's directory; empty if the attempt never wrote one.
pub fn read(dir: &Path) -> Result<History> {
    let mut follower = Follower::new(dir);
    let receipts = follower.poll()?;
    Ok(follower.replay.into_history(receipts))
}

/// Closes as `unknown` what a dead supervisor left open.
pub fn close_open_receipts(dir: &Path) -> Result<Summary> {
    let mut follower = Follower::new(dir);
    // A damaged log is left as it is, and must not keep the attempt from being settled.
    if let Err(error) = follower.each(drop) {
        let error = Some(error.to_string().replace("\n ", ";"));
        return Ok(Summary { error, ..follower.replay.ledger.summary });
    }
    let Replay { chain, mut ledger } = follower.replay;
    let mut log = Log::continuing(dir, chain);
    let now = Timestamp::now();
    for entry in ledger.abandon("the supervisor died before the outcome was known") {
        log.record(now, entry.clone());
        ledger.apply(now, entry).context("cannot close a receipt")?;
    }
    (log.begin_sync(log.lines()).and_then(|sync| sync.map(|sync| sync.run()).transpose()))
        .context("cannot write the receipt log")?;
    Ok(Summary { head: log.head(), ..ledger.summary })
}

/// Reads a log as it grows.
pub struct Follower {
    path: PathBuf,
    replay: Replay,
}

impl Follower {
    pub fn new(dir: &Path) -> Self {
        Self { path: dir.join(LOG), replay: Replay::default() }
    }

    /// The receipts that were completed since the last poll.
    pub fn poll(&mut self) -> Result<Vec<Receipt>> {
        let mut receipts = Vec::new();
        self.each(|receipt| receipts.push(receipt))?;
        Ok(receipts)
    }

    /// The operations that were under way at the last poll.
    pub fn open(&self) -> impl Iterator<Item = &Receipt> {
        self.replay.ledger.open.values().map(|(_, receipt)| receipt)
    }

    /// The hash of the log's last line, and the state there with every open operation counted as lost.
    pub(super) fn into_final_state(mut self) -> Result<(Option<String>, Ledger)> {
        self.each(drop)?;
        let mut ledger = self.replay.ledger;
        for entry in ledger.abandon("") {
            ledger.apply(Timestamp::UNIX_EPOCH, entry).context("cannot close a receipt")?;
        }
        Ok((self.replay.chain.head, ledger))
    }

    fn each(&mut self, found: impl FnMut(Receipt)) -> Result<()> {
        let unreadable = || format!("cannot read {}", self.path.display());
        let mut file = match File::open(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            file => file.with_context(unreadable)?,
        };
        file.seek(SeekFrom::Start(self.replay.chain.bytes)).with_context(unreadable)?;
        self.replay.feed(BufReader::new(file), found)
    }
}

#[derive(Default)]
struct Replay {
    chain: Chain,
    ledger: Ledger,
}

impl Replay {
    /// Replays whole lines. A last line with no newline is being written, or was torn by a crash.
    fn feed(&mut self, mut log: impl BufRead, mut found: impl FnMut(Receipt)) -> Result<()> {
        let mut line = Vec::new();
        loop {
            let number = self.chain.lines + 1;
            let broken = |cause: String| {
                ErrorKind::Damaged
                    .error(format!("the receipt log fails its check at line {number}"))
                    .because(cause)
            };
            line.clear();
            let length = (log.by_ref().take(MAX_LINE).read_until(b'\n', &mut line))
                .context("cannot read the receipt log")?;
            match line.strip_suffix(b"\n") {
                Some(line) => {
                    let (at, entry) = self.chain.accept(line).map_err(broken)?;
                    self.ledger.apply(at, entry).map_err(broken)?.map(&mut found);
                }
                None if length as u64 == MAX_LINE => {
                    return Err(broken("it is too long".into()));
                }
                None => return Ok(()),
            }
        }
    }

    fn into_history(self, mut receipts: Vec<Receipt>) -> History {
        let Ledger { grants, open, summary, .. } = self.ledger;
        receipts.extend(open.into_values().map(|(_, receipt)| receipt));
        receipts.sort_by_key(|receipt| receipt.number);
        History { receipts, summary: Summary { head: self.chain.head, ..summary }, grants }
    }
}
