//! A byte stream that outlives the connections that carry it.
//!
//! Each end keeps what it has sent until the other has acknowledged it. A new carrier begins with
//! both ends saying how much they have, so no byte is lost and none comes twice.

use std::time::Duration;

use bytes::{Buf, BufMut, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream};
use tokio::time::{MissedTickBehavior, interval};
use tokio_util::sync::CancellationToken;

/// Also keeps a load balancer from taking the stream for an idle one.
pub const HEARTBEAT: Duration = Duration::from_secs(5);
/// They are counted, and not timed, so that a process that was suspended blames no peer.
const MISSED_HEARTBEATS: u32 = 6;
/// How long a silent peer can go unnoticed.
pub const NOTICE_TIMEOUT: Duration = HEARTBEAT.saturating_mul(MISSED_HEARTBEATS + 1);
/// The most that may be unacknowledged, in each direction.
const WINDOW: usize = 4 << 20;
const MAX_FRAME: usize = 64 << 10;
/// A frame begins with how much its sender has received in all, and its own length.
const HEADER: usize = 12;
/// In place of a length: the session is over.
const CLOSE: u32 = u32::MAX;

/// Why a carrier is no longer used.
#[derive(Debug, PartialEq)]
pub enum Break {
    /// One end closed the session, or broke its rules. No other carrier will help.
    Closed,
    Dropped,
    Silent,
}

pub struct Session {
    /// The other end of the stream that [`Self::new`] returned.
    local: DuplexStream,
    /// What follows the `acknowledged` bytes that the peer is known to have.
    unacknowledged: BytesMut,
    acknowledged: u64,
    received: u64,
}

impl Session {
    pub fn new() -> (Self, DuplexStream) {
        let (local, stream) = tokio::io::duplex(MAX_FRAME);
        (Self { local, unacknowledged: BytesMut::new(), acknowledged: 0, received: 0 }, stream)
    }

    /// How many bytes have been passed on to the stream.
    pub fn received(&self) -> u64 {
        self.received
    }

    /// Uses `carrier` until it fails, or until `close` has ended the session at both ends. The peer
    /// has received `peer_has` bytes. The future may be dropped in favour of another carrier.
    pub async fn carry(
        &mut self,
        carrier: impl AsyncRead + AsyncWrite,
        peer_has: u64,
        close: &CancellationToken,
    ) -> Break {
        let Self { local, unacknowledged, acknowledged, received } = self;
        let ((mut from_peer, mut to_peer), (mut from_local, mut to_local)) =
            (tokio::io::split(carrier), tokio::io::split(local));
        let held = unacknowledged.len();
        let Some(_) = acknowledge(unacknowledged, acknowledged, peer_has, held) else {
            return Break::Closed;
        };
        let [mut framed, mut inbox, mut outbox] = [(); 3].map(|()| BytesMut::new());
        let (mut sent, mut told, mut missed) = (0, *received, 0);
        let (mut is_beat_due, mut is_closing, mut has_closed) = (false, false, false);
        let mut beats = interval(HEARTBEAT);
        beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            if outbox.is_empty() && !has_closed {
                let data = &unacknowledged[sent..unacknowledged.len().min(sent + MAX_FRAME)];
                has_closed = is_closing && data.is_empty();
                let owes_much = *received - told >= WINDOW as u64 / 16;
                if !data.is_empty() || has_closed || is_beat_due || owes_much {
                    outbox.put_u64(*received);
                    outbox.put_u32(if has_closed { CLOSE } else { data.len() as u32 });
                    outbox.put_slice(data);
                    (sent, told, is_beat_due) = (sent + data.len(), *received, false);
                }
            }
            let room = WINDOW - unacknowledged.len();
            unacknowledged.reserve(room.min(MAX_FRAME / 8));
            framed.reserve(MAX_FRAME / 8);
            let mut fresh = (&mut *unacknowledged).limit(room);
            tokio::select! {
                read = from_peer.read_buf(&mut framed) => match read {
                    Ok(1..) => missed = 0,
                    _ => return if has_closed { Break::Closed } else { Break::Dropped },
                },
                written = to_peer.write_buf(&mut outbox), if !outbox.is_empty() => {
                    if !matches!(written, Ok(1..)) {
                        return Break::Dropped;
                    }
                }
                read = from_local.read_buf(&mut fresh), if room > 0 && !is_closing => {
                    is_closing = !matches!(read, Ok(1..));
                }
                written = to_local.write_buf(&mut inbox), if !inbox.is_empty() => match written {
                    Ok(count) => *received += count as u64,
                    Err(_) => (inbox, is_closing) = (BytesMut::new(), true),
                },
                () = close.cancelled(), if !is_closing => is_closing = true,
                _ = beats.tick() => {
                    (missed, is_beat_due) = (missed + 1, true);
                    if missed > MISSED_HEARTBEATS {
                        return Break::Silent;
                    }
                    [&mut *unacknowledged, &mut framed, &mut inbox].into_iter().for_each(shrink);
                }
            }
            while let Some(mut header) = framed.get(..HEADER) {
                let (peer_has, length) = (header.get_u64(), header.get_u32() as usize);
                // This covers `CLOSE` too.
                if length > MAX_FRAME || inbox.len() + length > WINDOW {
                    return Break::Closed;
                }
                let Some(data) = framed.get(HEADER..HEADER + length) else { break };
                let Some(freed) = acknowledge(unacknowledged, acknowledged, peer_has, sent) else {
                    return Break::Closed;
                };
                sent -= freed;
                inbox.put_slice(data);
                framed.advance(HEADER + length);
            }
        }
    }
}

/// Drops what the peer has, and returns how much that was. `None` if it claims more than the `sent`
/// bytes, or less than before.
fn acknowledge(held: &mut BytesMut, start: &mut u64, peer_has: u64, sent: usize) -> Option<usize> {
    let freed = peer_has.checked_sub(*start).filter(|freed| *freed <= sent as u64)? as usize;
    held.advance(freed);
    *start = peer_has;
    Some(freed)
}

/// Gives back the room that a transfer needed.
fn shrink(buffer: &mut BytesMut) {
    if buffer.len() < MAX_FRAME {
        *buffer = BytesMut::from(&buffer[..]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sends `bytes` while it reads as many.
    async fn exchange(stream: &mut DuplexStream, bytes: &[u8]) -> Vec<u8> {
        let ((mut from, mut to), mut got) = (tokio::io::split(stream), vec![0; bytes.len()]);
        tokio::try_join!(to.write_all(bytes), from.read_exact(&mut got)).unwrap();
        got
    }

    #[tokio::test]
    async fn every_byte_arrives_once_though_carriers_break_in_mid_frame() {
        let ((mut left, mut ours), (mut right, mut theirs)) = (Session::new(), Session::new());
        let bytes: Vec<u8> = (0..WINDOW as u32 / 2).flat_map(u32::to_le_bytes).collect();
        let (never, mut carriers) = (CancellationToken::new(), 0u64);
        let carry = async {
            loop {
                carriers += 1;
                let ((one, near), (other, far)) =
                    (tokio::io::duplex(9000), tokio::io::duplex(9000));
                let wire = async move {
                    let ((from_near, mut to_near), (mut from_far, mut to_far)) =
                        (tokio::io::split(near), tokio::io::split(far));
                    let mut until_cut = from_near.take(carriers.pow(3) * 7919 % 600_011);
                    tokio::select! {
                        _ = tokio::io::copy(&mut until_cut, &mut to_far) => {}
                        _ = tokio::io::copy(&mut from_far, &mut to_near) => {}
                    }
                };
                let has = (left.received(), right.received());
                let ends = tokio::join!(
                    left.carry(one, has.1, &never),
                    right.carry(other, has.0, &never),
                    wire
                );
                assert_eq!((ends.0, ends.1), (Break::Dropped, Break::Dropped));
            }
        };
        let both =
            async { tokio::join!(exchange(&mut ours, &bytes), exchange(&mut theirs, &bytes)) };
        let got = tokio::select! { got = both => got, () = carry => unreachable!() };
        assert!(got.0 == bytes && got.1 == bytes);
        assert!(carriers > 10, "{carriers}");
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_peer_is_noticed_within_a_minute_and_an_idle_one_is_not_blamed() {
        let ((mut left, _ours), (mut right, _theirs)) = (Session::new(), Session::new());
        let ((one, other), never) = (tokio::io::duplex(MAX_FRAME), CancellationToken::new());
        let idle =
            async { tokio::join!(left.carry(one, 0, &never), right.carry(other, 0, &never)) };
        assert!(tokio::time::timeout(Duration::from_hours(1), idle).await.is_err());

        let ((one, _mute), began) = (tokio::io::duplex(MAX_FRAME), tokio::time::Instant::now());
        assert_eq!(left.carry(one, 0, &never).await, Break::Silent);
        assert!(began.elapsed() <= NOTICE_TIMEOUT && NOTICE_TIMEOUT < Duration::from_mins(1));
    }

    #[tokio::test]
    async fn a_peer_that_claims_what_was_never_sent_or_overfills_the_window_ends_the_session() {
        let frame = |has: u64, length: usize| {
            [&has.to_be_bytes()[..], &(length as u32).to_be_bytes(), &vec![0; length]].concat()
        };
        let flood = frame(0, MAX_FRAME).repeat(WINDOW / MAX_FRAME + 3);
        for bytes in [frame(1, 0), frame(0, MAX_FRAME + 1), flood] {
            let (mut session, _unread) = Session::new();
            let carrier = tokio::io::join(&bytes[..], tokio::io::sink());
            assert_eq!(session.carry(carrier, 0, &CancellationToken::new()).await, Break::Closed);
        }
    }
}
