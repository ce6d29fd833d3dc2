//! Remembers which modes a worker turned on, so that exactly those can be turned off.
//!
//! A blanket reset will not do: leaving an alternate screen that was never entered moves the
//! cursor, and popping a keyboard mode that was never pushed takes the shell's away.

use std::collections::BTreeSet;

/// DEC private modes that are off in a shell: cursor keys, reverse video, origin, the keypad,
/// margins, mouse and focus reports, bracketed paste, synchronised output, and notifications.
const NORMALLY_OFF: [u32; 20] = [
    1, 5, 6, 9, 66, 69, 1000, 1001, 1002, 1003, 1004, 1005, 1006, 1015, 1016, 2004, 2026, 2031,
    2048, 9001,
];
/// Line wrap and the cursor.
const NORMALLY_ON: [u32; 2] = [7, 25];
const ALTERNATE_SCREENS: [u32; 3] = [47, 1047, 1049];

/// The kitty keyboard protocol keeps a stack for each screen.
#[derive(Default, Clone, Copy)]
struct Keyboard {
    pushed: u8,
    set: bool,
}

#[derive(Default)]
pub struct Modes {
    flipped: BTreeSet<u32>,
    alternate: Option<u32>,
    /// Of the main screen, then of the alternate one.
    keyboards: [Keyboard; 2],
    /// The sequences that undo every other setting which is in force.
    resets: BTreeSet<&'static str>,
}

impl Modes {
    /// Records the effect of one whole sequence, from its ESC.
    pub fn see(&mut self, sequence: &[u8]) {
        let keyboard = &mut self.keyboards[usize::from(self.alternate.is_some())];
        let (reset, in_force) = match &sequence[1..] {
            b"c" => return *self = Self::default(),
            [b'[', b'?', modes @ .., verb @ (b'h' | b'l')] => {
                let modes = modes.split(|&byte| byte == b';').filter_map(number);
                return modes.for_each(|mode| self.switch(mode, *verb == b'h'));
            }
            [b'[', b'>', .., b'u'] => return keyboard.pushed = keyboard.pushed.saturating_add(1),
            [b'[', b'<', count @ .., b'u'] => {
                let count = u8::try_from(number(count).unwrap_or(1)).unwrap_or(u8::MAX);
                return keyboard.pushed = keyboard.pushed.saturating_sub(count);
            }
            [b'[', b'=', .., b'u'] => return keyboard.set |= keyboard.pushed == 0,
            [b'[', b'>', b'4', level @ .., b'm'] => ("\x1b[>4m", !matches!(level, b"" | b";0")),
            [b'[', b'>' | b'?', ..] => return,
            [b'[', style @ .., b'm'] => ("\x1b[0m", !matches!(style, b"" | b"0" | b"00")),
            [b'[', shape @ .., b' ', b'q'] => ("\x1b[0 q", !matches!(shape, b"" | b"0")),
            // Resetting the scrolling region sends the cursor home, so it is saved meanwhile.
            [b'[', region @ .., b'r'] => ("\x1b7\x1b[r\x1b8", !region.is_empty()),
            [b'[', b'4', verb @ (b'h' | b'l')] => ("\x1b[4l", *verb == b'h'),
            [verb @ (b'=' | b'>')] => ("\x1b>", *verb == b'='),
            [b'(', charset] => ("\x1b(B", *charset != b'B'),
            [b')', ..] => ("\x0f", true),
            [b']', body @ ..] => {
                let sets = !body.contains(&b'?');
                match body.split(|&byte| byte == b';').next().and_then(number) {
                    Some(4) if sets => ("\x1b]104\x07", true),
                    Some(10) if sets => ("\x1b]110\x07", true),
                    Some(11) if sets => ("\x1b]111\x07", true),
                    Some(12) if sets => ("\x1b]112\x07", true),
                    Some(8) => ("\x1b]8;;\x07", !matches!(body, b"8;;\x07" | b"8;;\x1b\\")),
                    Some(9) if body.starts_with(b"9;4;") => {
                        ("\x1b]9;4;0\x07", !body.starts_with(b"9;4;0"))
                    }
                    _ => return,
                }
            }
            _ => return,
        };
        mark(&mut self.resets, reset, in_force);
    }

    fn switch(&mut self, mode: u32, on: bool) {
        if ALTERNATE_SCREENS.contains(&mode) {
            self.alternate = on.then_some(mode);
        } else if NORMALLY_OFF.contains(&mode) {
            mark(&mut self.flipped, mode, on);
        } else if NORMALLY_ON.contains(&mode) {
            mark(&mut self.flipped, mode, !on);
        }
    }

    /// What to write so that a shell finds the terminal as it left it.
    pub fn undo(&self) -> String {
        let mut undo = String::new();
        if let Some(screen) = self.alternate {
            undo += &format!("{}\x1b[?{screen}l", self.keyboards[1].undo());
        }
        undo += &self.keyboards[0].undo();
        for mode in &self.flipped {
            undo += &format!("\x1b[?{mode}{}", if NORMALLY_ON.contains(mode) { 'h' } else { 'l' });
        }
        undo.extend(self.resets.iter().copied());
        undo
    }
}

impl Keyboard {
    fn undo(self) -> String {
        let pop = if self.pushed > 0 { format!("\x1b[<{}u", self.pushed) } else { String::new() };
        if self.set { pop + "\x1b[=0u" } else { pop }
    }
}

fn mark<T: Ord>(set: &mut BTreeSet<T>, member: T, present: bool) {
    let _ = if present { set.insert(member) } else { set.remove(&member) };
}

pub(super) fn number(digits: &[u8]) -> Option<u32> {
    digits.iter().all(u8::is_ascii_digit).then(|| str::from_utf8(digits).ok()?.parse().ok())?
}

#[cfg(test)]
mod tests {
    use super::*;

    fn undo_after(output: &str) -> String {
        let mut modes = Modes::default();
        for sequence in output.split('\x1b').skip(1) {
            modes.see(format!("\x1b{sequence}").as_bytes());
        }
        modes.undo()
    }

    #[test]
    fn only_what_is_still_on_is_undone() {
        assert_eq!(undo_after("\x1b[?1049h\x1b[1m\x1b[>1u\x1b[<u\x1b[m\x1b[?1049l\x1b[2J"), "");
        assert_eq!(undo_after("\x1b[?1000;1006h\x1b[?25l\x1b[?1000l"), "\x1b[?25h\x1b[?1006l");
        assert_eq!(undo_after("\x1b]11;?\x07\x1b[?u\x1b[?2026$p"), "");
    }

    #[test]
    fn each_screen_has_its_keyboard_modes_popped() {
        assert_eq!(
            undo_after("\x1b[>1u\x1b[?1049h\x1b[>7u\x1b[>1u\x1b[>4;2m"),
            "\x1b[<2u\x1b[?1049l\x1b[<1u\x1b[>4m"
        );
    }

    #[test]
    fn the_way_back_leaves_nothing_to_undo() {
        let on = "\x1b[?1049;2004;1h\x1b[?7l\x1b[>1u\x1b[31m\x1b[5 q\x1b[2;9r\x1b=\x1b(0\x1b[4h";
        assert_eq!(undo_after(&format!("{on}{}", undo_after(on))), "");
    }
}
