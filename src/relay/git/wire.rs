//! The messages of a push, in git's pkt-line framing.

use crate::host::mirror::{Advertisement, RefUpdate};

const MAX_REFS: usize = 100;
/// For all that comes before the pack.
pub const MAX_COMMANDS: usize = 1 << 20;
pub const FLUSH: &str = "0000";

pub fn line(text: &str) -> String {
    format!("{:04x}{text}\n", text.len() + 5)
}

/// What comes before the list of refs over HTTP.
pub fn service(name: &str) -> String {
    line(&format!("# service={name}")) + FLUSH
}

/// Offers no atomic, signed or thin push, and no push options, which a forge can take for commands.
pub fn advertise(Advertisement { object_format, refs }: &Advertisement) -> String {
    let zero = "0".repeat(if *object_format == "sha256" { 64 } else { 40 });
    let mut lines = Vec::from_iter(refs.iter().map(|(name, id)| format!("{id} {name}")));
    lines.extend(refs.is_empty().then(|| format!("{zero} capabilities^{{}}")));
    lines[0] +=
        &format!("\0report-status delete-refs ofs-delta no-thin object-format={object_format}");
    service("git-receive-pack") + &lines.iter().map(|text| line(text)).collect::<String>() + FLUSH
}

/// Reads the commands at the start of a push. Returns them with their length, or `None` if more
/// bytes are needed. A large push first sends a request with no command.
pub fn commands(bytes: &[u8]) -> Result<Option<(Vec<RefUpdate>, usize)>, String> {
    let (mut updates, mut at) = (Vec::<RefUpdate>::new(), 0);
    loop {
        if at > MAX_COMMANDS || updates.len() > MAX_REFS {
            return Err(format!("a push has at most {MAX_REFS} refs, and 1 MiB of commands"));
        }
        let Some(digits) = bytes.get(at..at + 4) else { return Ok(None) };
        let mut length = [0; 2];
        hex::decode_to_slice(digits, &mut length).map_err(|_| "the push is not in git's format")?;
        let length = match u16::from_be_bytes(length) {
            0 => return Ok(Some((updates, at + 4))),
            1..4 => return Err("the push is not in git's format".into()),
            length => usize::from(length),
        };
        let Some(line) = bytes.get(at + 4..at + length) else { return Ok(None) };
        at += length;
        let line = line.split(|byte| *byte == 0).next().unwrap_or_default();
        let line = str::from_utf8(line)
            .map_err(|_| "the name of a ref is not UTF-8")?
            .trim_end_matches('\n');
        match Vec::from_iter(line.split(' '))[..] {
            ["shallow", _] => {}
            ["push-cert"] => return Err("a signed push cannot be passed on".into()),
            [old, new, name]
                if is_ref(name) && updates.iter().all(|update| update.name != name) =>
            {
                updates.push(RefUpdate { name: name.into(), old: id(old)?, new: id(new)? });
            }
            _ => return Err("the push has a malformed command, or names a ref twice".into()),
        }
    }
}

fn is_ref(name: &str) -> bool {
    name.len() <= 255
        && name.starts_with("refs/")
        && gix::validate::reference::name(name.into()).is_ok()
}

fn id(text: &str) -> Result<Option<String>, String> {
    let id = gix::ObjectId::from_hex(text.as_bytes()).map_err(|_| "the push has a malformed id")?;
    Ok((!id.is_null()).then(|| id.to_string()))
}

/// Tells git how each ref fared, with the reason for each one that was not updated.
pub fn report(results: &[(String, Option<String>)]) -> String {
    let lines = results.iter().map(|(name, failure)| match failure {
        None => line(&format!("ok {name}")),
        Some(why) => line(&format!("ng {name} {why}")),
    });
    line("unpack ok") + &lines.collect::<String>() + FLUSH
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_are_read_after_shallow_lines_and_however_they_are_cut() {
        let (zero, one) = ("0".repeat(40), "1".repeat(40));
        let lines = [
            format!("shallow {one}"),
            format!("{zero} {one} refs/heads/a\0 report-status"),
            format!("{one} {zero} refs/heads/b"),
        ];
        let push = lines.iter().map(|text| line(text)).collect::<String>() + FLUSH;
        assert!((0..push.len()).all(|end| commands(&push.as_bytes()[..end]) == Ok(None)));
        let (updates, length) = commands(format!("{push}PACK").as_bytes()).unwrap().unwrap();
        let expected = [("a", None, Some(one.clone())), ("b", Some(one), None)];
        assert_eq!(
            updates,
            expected.map(|(name, old, new)| RefUpdate {
                name: format!("refs/heads/{name}"),
                old,
                new
            })
        );
        assert_eq!(length, push.len());
        assert_eq!(commands(b"0000"), Ok(Some((Vec::new(), 4))));
    }

    #[test]
    fn a_certificate_and_a_name_that_git_would_read_otherwise_are_refused() {
        let command = |name: &str| line(&format!("{0} {0} {name}", "1".repeat(40)));
        for push in [
            line("push-cert\0 report-status"),
            "0002".into(),
            "+004".into(),
            command("refs/heads/a").repeat(2),
        ]
        .into_iter()
        .chain(
            ["HEAD", "refs/heads/agent/../main", "refs/heads/a:b", "refs/heads/*", "--force"]
                .map(command),
        ) {
            assert!(commands((push.clone() + FLUSH).as_bytes()).is_err(), "{push}");
        }
    }
}
