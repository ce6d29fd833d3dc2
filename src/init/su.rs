//! `su` and `runuser` inside a sandbox that has users, as other spellings of its `sudo`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use crate::users;

const USAGE: &str = "usage: su [-] [-m] [-s SHELL] [-g GROUP] [-c COMMAND] [USER [ARGUMENT...]]
       runuser -u USER [--] COMMAND...
This is immure's. Users inside are names for one uid, and no password is asked.";

/// The arguments of `sudo` that do what these of `su` or `runuser` ask for.
pub fn as_sudo(args: Vec<OsString>) -> Result<Vec<OsString>, String> {
    let (mut sudo, mut words) = (Vec::<OsString>::new(), Vec::new());
    let (mut user, mut shell, mut script, mut is_login) = (None, None, None, false);
    let mut args = args.into_iter();
    while let Some(word) = args.next() {
        if !word.as_bytes().starts_with(b"-") {
            words.push(word);
            // The options that follow the command of `runuser -u` are that command's.
            if user.is_some() {
                words.extend(args.by_ref());
            }
            continue;
        }
        let word = word.to_string_lossy().into_owned();
        let (name, attached) =
            word.split_once('=').map_or((&*word, None), |(name, value)| (name, Some(value)));
        let mut value = || attached.map(OsString::from).or_else(|| args.next()).ok_or(USAGE);
        match name {
            "--" => words.extend(args.by_ref()),
            "-" | "-l" | "--login" => is_login = true,
            "-m" | "-p" | "--preserve-environment" => sudo.push("-E".into()),
            "-c" | "--command" | "--session-command" => script = Some(value()?),
            "-lc" => (is_login, script) = (true, Some(value()?)),
            "-s" | "--shell" => shell = Some(value()?),
            "-g" | "--group" => sudo.extend(["-g".into(), value()?]),
            "-u" | "--user" => user = Some(value()?),
            _ => return Err(format!("there is no option {word:?}\n{USAGE}")),
        }
    }
    let mut words = words.into_iter();
    let is_by_shell = user.is_none();
    let user = user.or_else(|| words.next()).unwrap_or("root".into());
    let shell = shell.or_else(|| users::find(&user)?.shell.map(Into::into));
    sudo.extend(is_login.then(|| "-i".into()));
    sudo.extend(["-u".into(), user, "--".into()]);
    sudo.extend(is_by_shell.then(|| shell.unwrap_or("/bin/sh".into())));
    sudo.extend(script.into_iter().flat_map(|script| ["-c".into(), script]).chain(words));
    Ok(sudo)
}
