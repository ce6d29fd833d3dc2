//! Keeps a worker's output away from the clipboard.
//!
//! Terminals disagree about malformed input, so looking for bad sequences is not enough. The
//! stream is parsed and written anew. What leaves is valid UTF-8 without C1 controls, and whole
//! 7-bit sequences, which every terminal reads alike. Of the string sequences, which are the ones
//! that reach the clipboard, files and multiplexers, only those on a short list leave.

#[cfg(test)]
mod tests;

use super::keeper::Tracker;
use super::modes::number;
use super::queries::{self, ENQUIRY};

const ESC: u8 = 0x1b;
const BEL: u8 = 0x07;
/// CAN and SUB, which abandon a sequence.
const CANCEL: [u8; 2] = [0x18, 0x1a];

/// Room for a hyperlink. A longer sequence is dropped.
const MAX_STRING: usize = 8192;
const MAX_CONTROL: usize = 256;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Text,
    Escape,
    Control,
    /// OSC, DCS, SOS, PM or APC.
    String,
    /// After an ESC inside a string.
    StringEnd,
}

/// A streaming filter: the output does not depend on where the input is split.
#[derive(Default)]
pub struct ClipboardFilter {
    state: State,
    /// The sequence so far, from its ESC. It stops growing once it is too long to leave.
    held: Vec<u8>,
    /// The start of a character.
    partial: Vec<u8>,
    tracker: Option<Tracker>,
    /// The tracker has seen a sequence since it last published.
    has_news: bool,
    drops_queries: bool,
}

impl ClipboardFilter {
    pub(super) fn tracking(tracker: Tracker) -> Self {
        Self { tracker: Some(tracker), ..Self::default() }
    }

    pub(super) fn without_queries(self) -> Self {
        Self { drops_queries: true, ..self }
    }

    /// Appends to `out` what of `input` may be shown now.
    pub fn filter(&mut self, mut input: &[u8], out: &mut Vec<u8>) {
        let start = out.len();
        while let Some((&byte, rest)) = input.split_first() {
            if self.state == State::Text && self.partial.is_empty() {
                let plain = input.iter().take_while(|&&byte| byte < 0x80 && byte != ESC).count();
                if plain > 0 {
                    out.extend_from_slice(&input[..plain]);
                    input = &input[plain..];
                    continue;
                }
            }
            self.decode(byte, out);
            input = rest;
        }
        if self.drops_queries && out[start..].contains(&ENQUIRY) {
            let shown = out.split_off(start);
            out.extend(shown.into_iter().filter(|&byte| byte != ENQUIRY));
        }
        if let Some(tracker) = self.tracker.as_ref().filter(|_| self.has_news) {
            self.has_news = false;
            tracker.publish();
        }
    }

    fn decode(&mut self, byte: u8, out: &mut Vec<u8>) {
        self.partial.push(byte);
        let c = match str::from_utf8(&self.partial) {
            Ok(whole) => whole.chars().next().unwrap_or_default(),
            Err(error) if error.error_len().is_none() => return,
            Err(_) if self.partial.len() > 1 => {
                self.partial.clear();
                self.advance(char::REPLACEMENT_CHARACTER, out);
                return self.decode(byte, out);
            }
            // The 8-bit ST, so that a string which it ends takes no text with it.
            Err(_) if byte == 0x9c => char::from(byte),
            Err(_) => char::REPLACEMENT_CHARACTER,
        };
        self.partial.clear();
        match c {
            '\u{9b}' | '\u{9c}' => {
                self.advance(char::from(ESC), out);
                self.advance(char::from(c as u8 - 0x40), out);
            }
            // DCS and OSC too: they occur in text of other encodings, and would swallow the rest.
            '\u{80}'..='\u{9f}' => {}
            _ => self.advance(c, out),
        }
    }

    fn advance(&mut self, c: char, out: &mut Vec<u8>) {
        // Beyond ASCII a character is only ever text.
        let byte = if c.is_ascii() { c as u8 } else { 0xff };
        match (self.state, byte) {
            (State::StringEnd, b'\\') => self.end_string(b"\x1b\\", out),
            (State::StringEnd, _) => {
                self.begin();
                self.advance(c, out);
            }
            (State::String, ESC) => self.state = State::StringEnd,
            (_, ESC) => self.begin(),
            (State::Text, _) => push(out, c),
            _ if CANCEL.contains(&byte) => self.state = State::Text,

            (State::String, BEL) if self.held[1] == b']' => self.end_string(&[BEL], out),
            (State::String, ..0x20 | 0x7f) => {}
            (State::String, _) => self.hold(c),

            // A terminal acts on a control character in the middle of a sequence, and goes on.
            (_, ..0x20) => out.push(byte),
            (_, 0x7f) => {}
            (_, 0x80..) => {
                self.state = State::Text;
                push(out, c);
            }
            (State::Escape, b'[' | b']' | b'P' | b'X' | b'^' | b'_') if self.held.len() == 1 => {
                self.hold(c);
                self.state = if byte == b'[' { State::Control } else { State::String };
            }
            (State::Escape, ..0x30) | (State::Control, ..0x40) => self.hold(c),
            (State::Escape | State::Control, _) => {
                self.hold(c);
                self.finish(may_control(&self.held), out);
            }
        }
    }

    fn begin(&mut self) {
        self.held.clear();
        self.held.push(ESC);
        self.state = State::Escape;
    }

    fn hold(&mut self, c: char) {
        if self.held.len() <= MAX_STRING {
            push(&mut self.held, c);
        }
    }

    fn end_string(&mut self, terminator: &[u8], out: &mut Vec<u8>) {
        let allowed = may_string(&self.held);
        self.held.extend_from_slice(terminator);
        self.finish(allowed, out);
    }

    fn finish(&mut self, allowed: bool, out: &mut Vec<u8>) {
        self.state = State::Text;
        let shown = match (allowed, self.drops_queries) {
            (false, _) => return,
            (true, true) => queries::silent_part(&self.held),
            (true, false) => self.held.as_slice().into(),
        };
        out.extend_from_slice(&shown);
        if let Some(tracker) = self.tracker.as_ref().filter(|_| !shown.is_empty()) {
            tracker.see(&shown);
            self.has_news = true;
        }
    }
}

fn push(out: &mut Vec<u8>, c: char) {
    out.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes());
}

fn may_control(sequence: &[u8]) -> bool {
    match sequence {
        _ if sequence.len() > MAX_CONTROL => false,
        // Leaving UTF-8 would turn the bytes of ordinary characters into C1 controls.
        [ESC, b'%', ..] => false,
        // The end of a string that was dropped.
        [ESC, b'\\'] => false,
        // A terminal that does not know the prefix would take the last byte for an introducer.
        [ESC, ..0x30, .., b'[' | b']' | b'P' | b'X' | b'^' | b'_'] => false,
        // Media copy, which sends output to a printer's command unparsed.
        [ESC, b'[', .., b'i'] => false,
        // kitty's mode that announces the clipboard's contents.
        [ESC, b'[', b'?', modes @ .., b'h'] => {
            !modes.split(|&byte| byte == b';').any(|mode| number(mode) == Some(5522))
        }
        _ => true,
    }
}

/// Whether a string sequence, given without its terminator, may reach the terminal.
fn may_string(sequence: &[u8]) -> bool {
    match sequence {
        _ if sequence.len() > MAX_STRING => false,
        [ESC, b']', body @ ..] => {
            let mut fields = body.split(|&byte| byte == b';');
            match fields.next().and_then(number) {
                // Titles, colours, hyperlinks, the pointer, text size, notifications, prompt marks.
                Some(0..=2 | 4 | 8 | 10..=19 | 22 | 66 | 99 | 104 | 110..=119 | 133) => true,
                // A notification or a progress bar. ConEmu's other numbers run commands.
                Some(9) => fields.next().and_then(number).is_none_or(|verb| verb == 4),
                Some(777) => fields.next() == Some(b"notify"),
                _ => false,
            }
        }
        // Questions about capabilities and settings. screen would pass on any other DCS.
        [ESC, b'P', b'+' | b'$', b'q', ..] => true,
        _ => false,
    }
}
