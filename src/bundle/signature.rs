//! Signs and checks a manifest with `ssh-keygen -Y`.

use std::fs;
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde::Serialize;

use crate::base::{ErrorKind, Result, ResultExt};

/// Keeps a signature made for something else, such as a commit, from counting here.
const NAMESPACE: &str = "immure-evidence";

/// Whose signature the reader asks for.
pub enum Trust {
    Unstated,
    /// A file of public keys, one a line.
    Keys(PathBuf),
    /// A file in the `allowed_signers` format of `ssh-keygen`.
    Signers(PathBuf),
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum Signature {
    Absent,
    Invalid,
    /// Made by this key, of which the reader knows nothing.
    Valid {
        key: String,
    },
    /// Made by this key, which the reader named.
    Trusted {
        key: String,
    },
}

pub fn sign(manifest: &[u8], key: &Path) -> Result<Vec<u8>> {
    let output = run(keygen("sign").args(["-n", NAMESPACE, "-f"]).arg(key), manifest)?;
    if !output.status.success() {
        return Err(ErrorKind::InvalidInput
            .error(format!("cannot sign with {}", key.display()))
            .because(String::from_utf8_lossy(&output.stderr).trim())
            .remedy("name a private SSH key, or the public key of one that your agent holds"));
    }
    Ok(output.stdout)
}

pub fn check(manifest: &[u8], signature: &[u8], trust: &Trust) -> Result<Signature> {
    let scratch = tempfile::tempdir().context("cannot make a temporary directory")?;
    let [signed, signers] = ["signature", "signers"].map(|name| scratch.path().join(name));
    fs::write(&signed, signature).context("cannot write a temporary file")?;

    let sound =
        run(keygen("check-novalidate").args(["-n", NAMESPACE, "-s"]).arg(&signed), manifest)?;
    let said = String::from_utf8_lossy(&sound.stdout);
    let fingerprint = said.split_whitespace().find(|word| word.starts_with("SHA256:"));
    let Some(key) = fingerprint.filter(|_| sound.status.success()).map(str::to_owned) else {
        return Ok(Signature::Invalid);
    };

    let read = |path| {
        fs::read_to_string(path).with_context(|| format!("cannot read {}", Path::display(path)))
    };
    let list = match trust {
        Trust::Unstated => return Ok(Signature::Valid { key }),
        Trust::Signers(path) => read(path)?,
        Trust::Keys(path) => read(path)?.lines().map(|line| format!("signer {line}\n")).collect(),
    };
    if list.contains("PRIVATE KEY-----") {
        return Err(ErrorKind::InvalidInput
            .error("that is a private key")
            .remedy("name its .pub file"));
    }
    fs::write(&signers, list).context("cannot write a temporary file")?;
    let with_files = |operation| {
        let mut command = keygen(operation);
        command.arg("-f").arg(&signers).arg("-s").arg(&signed);
        command
    };
    let principals = run(&mut with_files("find-principals"), b"")?.stdout;
    for principal in String::from_utf8_lossy(&principals).lines() {
        if run(with_files("verify").args(["-n", NAMESPACE, "-I", principal]), manifest)?
            .status
            .success()
        {
            return Ok(Signature::Trusted { key });
        }
    }
    Ok(Signature::Valid { key })
}

fn keygen(operation: &str) -> Command {
    let mut command = Command::new("ssh-keygen");
    command.args(["-Y", operation]);
    command
}

fn run(command: &mut Command, input: &[u8]) -> Result<Output> {
    let mut file = tempfile::tempfile().context("cannot make a temporary file")?;
    file.write_all(input).and_then(|()| file.rewind()).context("cannot write a temporary file")?;
    command.stdin(file).output().map_err(|error| {
        ErrorKind::Unsupported
            .error("cannot run ssh-keygen")
            .because(error)
            .remedy("install the OpenSSH client")
    })
}
