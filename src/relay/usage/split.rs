//! Splits a reply into its JSON messages as it streams, in bounded memory.

/// A message that is longer is skipped.
pub const MAX_MESSAGE: usize = 16 << 20;

#[derive(Default)]
pub struct Splitter {
    framing: Framing,
    message: Vec<u8>,
    is_overlong: bool,
}

#[derive(Default)]
enum Framing {
    /// No byte has shown it yet.
    #[default]
    Unknown,
    /// One JSON document, or several in a row.
    Document,
    /// Server-sent events. The flag tells that the last line has ended.
    Events(bool),
    WebSocket(Frames),
}

/// The place in a stream of WebSocket frames from a server, which are not masked.
#[derive(Default)]
struct Frames {
    head: Vec<u8>,
    /// How much of the payload is still to come, once the head is whole.
    remaining: Option<u64>,
}

impl Splitter {
    pub fn websocket() -> Self {
        Self { framing: Framing::WebSocket(Frames::default()), ..Self::default() }
    }

    /// Takes a chunk, and gives each message that it completes to `found`.
    pub fn feed(&mut self, mut chunk: &[u8], found: &mut dyn FnMut(&[u8])) {
        while !chunk.is_empty() {
            let (payload, ends_message);
            match &mut self.framing {
                Framing::Unknown => {
                    chunk = chunk.trim_ascii_start();
                    match chunk.first() {
                        Some(b'{' | b'[') => self.framing = Framing::Document,
                        Some(_) => self.framing = Framing::Events(false),
                        None => {}
                    }
                    continue;
                }
                Framing::Document => (payload, chunk, ends_message) = (chunk, &[], false),
                Framing::Events(is_at_start) => {
                    (payload, chunk) = chunk
                        .split_at(memchr::memchr(b'\n', chunk).map_or(chunk.len(), |end| end + 1));
                    let is_blank = payload.trim_ascii().is_empty();
                    ends_message = *is_at_start && is_blank && payload.ends_with(b"\n");
                    *is_at_start = payload.ends_with(b"\n") || (*is_at_start && is_blank);
                }
                Framing::WebSocket(frames) => (payload, ends_message) = frames.next(&mut chunk),
            }
            self.is_overlong |= self.message.len() + payload.len() > MAX_MESSAGE;
            if !self.is_overlong {
                self.message.extend_from_slice(payload);
            }
            if ends_message {
                self.flush(found);
            }
        }
    }

    /// Gives what is left to `found`.
    pub fn flush(&mut self, found: &mut dyn FnMut(&[u8])) {
        let message = std::mem::take(&mut self.message);
        match (&self.framing, std::mem::take(&mut self.is_overlong)) {
            (_, true) => {}
            (Framing::Events(_), _) => {
                let data = message
                    .split(|byte| *byte == b'\n')
                    .filter_map(|line| line.strip_prefix(b"data:"));
                found(&Vec::from_iter(data).join(&b'\n'));
            }
            _ => found(&message),
        }
    }
}

impl Frames {
    /// Consumes a part of `chunk`. Returns the message's bytes in it, and whether they end it.
    fn next<'a>(&mut self, chunk: &mut &'a [u8]) -> (&'a [u8], bool) {
        while self.remaining.is_none() {
            let Some(byte) = chunk.split_off_first() else { return (&[], false) };
            self.head.push(*byte);
            self.remaining = match self.head[..] {
                [_, length @ ..126] => Some(length.into()),
                [_, 126, high, low] => Some(u16::from_be_bytes([high, low]).into()),
                [_, _, ref length @ ..] => length.try_into().ok().map(u64::from_be_bytes),
                _ => None,
            };
        }
        let remaining = self.remaining.unwrap_or(0);
        let payload =
            chunk.split_off(..remaining.min(chunk.len() as u64) as usize).unwrap_or_default();
        let (is_last, is_control) = (self.head[0] & 0x80 != 0, self.head[0] & 0x08 != 0);
        self.remaining = Some(remaining - payload.len() as u64).filter(|left| *left > 0);
        if self.remaining.is_none() {
            self.head.clear();
        }
        if is_control { (&[], false) } else { (payload, is_last && self.remaining.is_none()) }
    }
}
