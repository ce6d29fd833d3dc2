//! Reads a batch's list of tasks: a JSON object on each line.

use std::collections::HashMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::base::{ErrorKind, Result, text};

const MAX_NAME: usize = 256;
/// The kernel's limit for one argument, less room for a preset's own words.
const MAX_WORD: usize = 127 << 10;
const FORM: &str = "write each task on one line, as {\"name\": \"a\", \"command\": \"make test\"} \
                    or {\"name\": \"b\", \"prompt\": \"Fix the tests\"}";

#[derive(Debug, PartialEq)]
pub struct Task {
    pub name: String,
    pub work: Work,
}

#[derive(Debug, PartialEq, Serialize)]
pub enum Work {
    Command(Vec<String>),
    Prompt(String),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Line {
    name: String,
    command: Option<Words>,
    prompt: Option<String>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "`command` is neither a string nor a list of strings")]
enum Words {
    Script(String),
    List(Vec<String>),
}

/// Reads all tasks, or names the first bad line. A prompt needs the batch to have an agent.
pub fn read(path: &Path, has_agent: bool) -> Result<Vec<Task>> {
    let refusal =
        || ErrorKind::InvalidInput.error(format!("cannot use {}", text::shell_word(path)));
    let bytes = std::fs::read(path)
        .map_err(|cause| refusal().because(cause).remedy("name a file of tasks"))?;
    parse(&bytes, has_agent).map_err(|(cause, remedy)| refusal().because(cause).remedy(remedy))
}

fn parse(bytes: &[u8], has_agent: bool) -> Result<Vec<Task>, (String, &'static str)> {
    // Windows PowerShell writes UTF-16.
    let (encoding, mark) = encoding_rs::Encoding::for_bom(bytes).unwrap_or((encoding_rs::UTF_8, 0));
    let utf16 = (encoding != encoding_rs::UTF_8)
        .then(|| encoding.decode_without_bom_handling(&bytes[mark..]).0);
    let bytes = utf16.as_ref().map_or(bytes, |text| text.as_bytes());

    let (mut tasks, mut seen) = (Vec::new(), HashMap::new());
    for (number, line) in (1..).zip(bytes.split(|byte| *byte == b'\n')) {
        let at = |cause: &str, remedy| (format!("line {number}: {cause}"), remedy);
        let line =
            str::from_utf8(line).map_err(|_| at("it is not UTF-8", "save the file as UTF-8"))?;
        // Files that were joined have a byte order mark at the start of each.
        let line = line.trim_start_matches('\u{feff}').trim();
        if line.is_empty() {
            continue;
        }
        let task = parse_line(line).map_err(|cause| at(&cause, FORM))?;
        if let Some(first) = seen.insert(task.name.clone(), number) {
            let cause = format!("line {first} has the name {} too", text::shell_word(&task.name));
            return Err(at(
                &cause,
                "give each task a name of its own; --repeat runs one several times",
            ));
        }
        if matches!(task.work, Work::Prompt(_)) && !has_agent {
            return Err(at("it has a prompt, and the batch has no agent", "name one with --agent"));
        }
        tasks.push(task);
    }
    if tasks.is_empty() { Err(("it holds no task".into(), FORM)) } else { Ok(tasks) }
}

fn parse_line(line: &str) -> Result<Task, String> {
    if !line.starts_with('{') {
        return Err("it is not a JSON object".into());
    }
    let Line { name, command, prompt } = serde_json::from_str(line)
        .map_err(|cause| cause.to_string().replace(" at line 1 column ", ", at column "))?;
    if name.trim().is_empty() || name.len() > MAX_NAME || name.contains(text::misleads) {
        return Err(format!("its name must be 1 to {MAX_NAME} bytes of plain text"));
    }
    let check = |words: &[String]| match words.first() {
        _ if words.iter().any(|word| word.contains('\0') || word.len() > MAX_WORD) => {
            Err(format!("it holds a NUL, or a word of over {MAX_WORD} bytes"))
        }
        Some(first) if !first.trim().is_empty() => Ok(()),
        _ => Err("its command or prompt is empty".into()),
    };
    let work = match (command, prompt) {
        (Some(Words::List(words)), None) => check(&words).map(|()| Work::Command(words))?,
        (Some(Words::Script(script)), None) => {
            check(std::slice::from_ref(&script))?;
            Work::Command(vec!["sh".into(), "-c".into(), script])
        }
        (None, Some(prompt)) => {
            check(std::slice::from_ref(&prompt)).map(|()| Work::Prompt(prompt))?
        }
        _ => return Err("it needs either `command` or `prompt`".into()),
    };
    Ok(Task { name, work })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_reads_the_same_however_an_editor_saved_it() {
        let plain =
            "{\"name\": \"é\", \"command\": [\"true\"]}\n{\"name\": \"b\", \"prompt\": \"Go\"}";
        let windows = format!("\u{feff}{}\r\n \r\n", plain.replace('\n', "\r\n\r\n"));
        let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let tasks = parse(plain.as_bytes(), true).unwrap();
        assert_eq!(tasks.len(), 2);
        assert_eq!(parse(windows.as_bytes(), true).unwrap(), tasks);
        assert_eq!(parse(&utf16, true).unwrap(), tasks);
    }

    #[test]
    fn a_bad_line_is_named_with_its_cause() {
        let bad: [(&[u8], &str); 10] = [
            (br#"{"name": "a", "command": "x"}"#, "line 1 has the name a too"),
            (br#"{"name": "b", "comand": "x"}"#, "unknown field `comand`"),
            (br#"{"name": "b", "command": 3}"#, "neither a string nor a list"),
            (br#"{"name": "b", "command": []}"#, "is empty"),
            (br#"{"name": "b", "command": "x", "prompt": "y"}"#, "either"),
            (br#"{"name": "b", "prompt": "y"}"#, "no agent"),
            (br#"{"name": "\u001b[2J", "command": "x"}"#, "plain text"),
            (br#"{"name": "b", "command": "x"},"#, "trailing characters, at column"),
            (br#"["b", "x", null]"#, "not a JSON object"),
            (b"{\"name\": \"caf\xe9\"}", "not UTF-8"),
        ];
        for (line, says) in bad {
            let file = [br#"{"name": "a", "command": "x"}"#, &b"\n\n"[..], line].concat();
            let (cause, _) = parse(&file, false).unwrap_err();
            assert!(cause.starts_with("line 3: ") && cause.contains(says), "{cause}");
        }
    }
}
