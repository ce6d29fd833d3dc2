//! Drops a preset's arguments that the user gives too, since agents refuse a repeated flag.

use std::ffi::OsString;

/// `own` without the long flags that `given` has too. Nothing says which flags take a value, so
/// the word after one goes with it if the user's has a value as well.
pub fn without_given<'a>(own: &'a [String], given: &[OsString]) -> Vec<&'a String> {
    let given: Vec<_> =
        given.iter().map(|word| word.to_string_lossy()).take_while(|word| word != "--").collect();
    let is_value = |word: &str| !word.starts_with('-');
    let has_value = |flag: &str| {
        given.iter().enumerate().find_map(|(at, word)| match word.strip_prefix(flag)? {
            "" => Some(given.get(at + 1).is_some_and(|next| is_value(next))),
            rest => rest.starts_with('=').then_some(true),
        })
    };
    let (mut kept, mut words) = (Vec::new(), own.iter().peekable());
    while let Some(word) = words.next() {
        match (word.starts_with("--") && word != "--").then(|| has_value(word)).flatten() {
            Some(true) if !word.contains('=') => drop(words.next_if(|next| is_value(next))),
            Some(_) => {}
            None => kept.push(word),
        }
    }
    kept
}
