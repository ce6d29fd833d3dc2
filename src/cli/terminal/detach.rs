//! Finds the keys that leave an attached attempt, however the terminal encodes them.

use std::io;
use std::os::fd::AsFd;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::modes::number;

const ESC: u8 = 0x1b;
const MAX_KEY: usize = 32;
const MAX_HELD: usize = 256;
/// How long a Ctrl-P waits for a Ctrl-Q before it is passed on, since shells use it too.
const CHORD_TIMEOUT: Timespec = Timespec { tv_sec: 0, tv_nsec: 750_000_000 };
/// How long an ESC waits for the rest of a sequence, before it counts as the key.
const ESCAPE_TIMEOUT: Timespec = Timespec { tv_sec: 0, tv_nsec: 10_000_000 };

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Typed {
    More,
    Detach,
    End,
}

#[derive(PartialEq)]
enum Key {
    Control(char),
    /// A release or a modifier by itself, which may come between the two keys.
    Incidental,
    Other,
}

#[derive(Default)]
pub struct DetachKeys {
    /// A Ctrl-P, and the incidental events since.
    held: Vec<u8>,
    /// The start of a key's sequence.
    partial: Vec<u8>,
    pasting: bool,
}

impl DetachKeys {
    pub const NAME: &str = "Ctrl-P Ctrl-Q";

    /// Waits for input, and appends to `out` what the worker should get.
    pub fn read(&mut self, input: impl AsFd, out: &mut Vec<u8>) -> io::Result<Typed> {
        let patience = match (self.held.is_empty(), self.partial.is_empty()) {
            (true, true) => None,
            (true, false) => Some(&ESCAPE_TIMEOUT),
            (false, _) => Some(&CHORD_TIMEOUT),
        };
        let mut watched = [PollFd::new(&input, PollFlags::IN)];
        if rustix::io::retry_on_intr(|| poll(&mut watched, patience))? == 0 {
            self.flush(out);
            return Ok(Typed::More);
        }
        let mut buffer = [0; 4096];
        match rustix::io::read(&input, &mut buffer) {
            // A terminal that has hung up gives EIO.
            Ok(0) | Err(rustix::io::Errno::IO) => {
                self.flush(out);
                Ok(Typed::End)
            }
            Ok(length) => Ok(self.filter(&buffer[..length], out)),
            Err(rustix::io::Errno::INTR | rustix::io::Errno::AGAIN) => Ok(Typed::More),
            Err(error) => Err(error.into()),
        }
    }

    fn flush(&mut self, out: &mut Vec<u8>) {
        out.append(&mut self.held);
        out.append(&mut self.partial);
    }

    fn filter(&mut self, input: &[u8], out: &mut Vec<u8>) -> Typed {
        for &byte in input {
            if byte < 0x20 && !self.partial.is_empty() {
                self.flush(out);
            }
            self.partial.push(byte);
            let key = match self.partial[..] {
                [ESC] | [ESC, b'['] => continue,
                [ESC, b'[', .., 0x20..0x40] if self.partial.len() < MAX_KEY => continue,
                [ESC, b'[', b'2', b'0', edge @ (b'0' | b'1'), b'~'] => {
                    self.pasting = edge == b'0';
                    Key::Other
                }
                _ if self.pasting => Key::Other,
                ref sequence => identify(sequence).unwrap_or(Key::Other),
            };
            let waiting = !self.held.is_empty();
            match key {
                Key::Control('q') if waiting => {
                    *self = Self::default();
                    return Typed::Detach;
                }
                Key::Control('p') => {
                    out.append(&mut self.held);
                    self.held.append(&mut self.partial);
                }
                Key::Incidental if waiting && self.held.len() < MAX_HELD => {
                    self.held.append(&mut self.partial);
                }
                _ => self.flush(out),
            }
        }
        Typed::More
    }
}

/// Reads a control byte, the kitty protocol, or xterm's modifyOtherKeys.
fn identify(sequence: &[u8]) -> Option<Key> {
    const CONTROL: u32 = 4;
    const RELEASE: u32 = 3;
    const LOCKS: u32 = 64 | 128;
    const MODIFIER_KEYS: std::ops::RangeInclusive<u32> = 57441..=57454;

    let (fields, end) = match sequence {
        [byte @ ..0x20] => return Some(Key::Control(char::from(byte | 0x60))),
        [ESC, b'[', fields @ .., end] => (fields, *end),
        _ => return None,
    };
    let field = |index: usize, part: usize| {
        number(
            fields.split(|&byte| byte == b';').nth(index)?.split(|&byte| byte == b':').nth(part)?,
        )
    };
    let code = match end {
        // On a layout that is not Latin, the third part says which key it would be.
        b'u' => field(0, 0).filter(|&code| code < 0x80).or(field(0, 2)).or(field(0, 0))?,
        b'~' if field(0, 0) == Some(27) => field(2, 0)?,
        _ => return None,
    };
    if MODIFIER_KEYS.contains(&code) || field(1, 1) == Some(RELEASE) {
        return Some(Key::Incidental);
    }
    (field(1, 0)?.checked_sub(1)? & !LOCKS == CONTROL)
        .then_some(Key::Control(char::from_u32(code)?))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn typed(input: &[u8], size: usize) -> (Vec<u8>, bool) {
        let (mut keys, mut out) = (DetachKeys::default(), Vec::new());
        let left = input.chunks(size).any(|chunk| keys.filter(chunk, &mut out) == Typed::Detach);
        keys.flush(&mut out);
        (out, left)
    }

    #[test]
    fn the_keys_detach_in_every_encoding_and_never_reach_the_worker() {
        for keys in [
            "\x10\x11",
            "\x1b[112;5u\x1b[113;5u",
            "\x1b[112;133:1u\x1b[112;133:3u\x1b[57442;1:3u\x1b[57442;5u\x1b[113;133u",
            "\x1b[1079::112;5u\x1b[1081::113;5u",
            "\x1b[27;5;112~\x1b[27;5;113~",
        ] {
            for size in 1..8 {
                let seen = typed(format!("ls{keys}more").as_bytes(), size);
                assert_eq!(seen, (b"ls".to_vec(), true), "{keys:?}");
            }
        }
    }

    #[test]
    fn all_other_input_passes_unchanged() {
        for input in [
            "\x10x\x11",
            "\x11\x10\x10",
            "\x1b\x1b[A\x1bOP\x1b[1;5",
            "\x1b[112;7u\x1b[113;7u",
            "\x1b[200~\x10\x11\x1b[201~",
        ] {
            assert_eq!(typed(input.as_bytes(), 1), (input.into(), false), "{input:?}");
        }
    }

    #[test]
    fn a_key_that_nothing_follows_is_passed_on() {
        let (reader, mut writer) = io::pipe().unwrap();
        let mut keys = DetachKeys::default();
        for key in [0x10, ESC] {
            let mut out = Vec::new();
            writer.write_all(&[key]).unwrap();
            for expected in [&[][..], &[key]] {
                assert_eq!(keys.read(&reader, &mut out).unwrap(), Typed::More);
                assert_eq!(out, expected);
            }
        }
        drop(writer);
        assert_eq!(keys.read(&reader, &mut Vec::new()).unwrap(), Typed::End);
    }
}
