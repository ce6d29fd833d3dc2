//! The names of images.

use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::base::text::is_hex;
use crate::base::{ErrorKind, Result, ResultExt};

/// How podman spells a name that no registry serves.
pub const LOCAL: &str = "localhost/";

/// The key of an image's record. An archive's includes its inode and ctime, so a change is noticed.
pub fn key(reference: &str) -> Result<String> {
    if !reference.starts_with('/') {
        return Ok(name_key(reference));
    }
    let file = fs::metadata(reference)
        .map_err(|cause| ErrorKind::NotFound.error(cause.to_string()).remedy("correct the path"))?;
    if !file.is_file() {
        return Err(ErrorKind::InvalidInput
            .error("it is not a file")
            .remedy("give an archive from `podman save`, or a Dockerfile"));
    }
    Ok(format!(
        "{reference} {:?}",
        (file.dev(), file.ino(), file.len(), file.ctime(), file.ctime_nsec())
    ))
}

pub fn name_key(name: &str) -> String {
    name.strip_suffix(":latest").unwrap_or(name).to_owned()
}

/// The name that an archive's full `tag` has here. Its short form is the one that a Dockerfile uses.
pub fn local_form(tag: &str) -> String {
    let path = tag.split_once('/').map_or(tag, |(_, path)| path);
    format!(
        "{LOCAL}{}",
        path.strip_prefix("library/").filter(|_| !tag.starts_with(LOCAL)).unwrap_or(path)
    )
}

/// Whether `text` has the form of an id as `immure images` shows it, or of a whole one.
pub fn is_id_prefix(text: &str) -> bool {
    (12..=64).contains(&text.len()) && is_hex(text, text.len())
}

/// Whether `text` has the form of an image's id.
pub fn is_id(text: &str) -> bool {
    is_hex(text, 64)
}

/// Whether `name` says nothing of a registry, by podman's rule.
pub fn is_short(name: &str) -> bool {
    name.split_once('/')
        .is_none_or(|(first, _)| !first.contains(['.', ':']) && first != "localhost")
}

/// The registry that a name from a checkout would be pulled from, if it has one. Anything but a
/// plain name is refused, since podman would also take a path of the host.
pub fn registry_of(name: &str) -> Result<Option<&str>> {
    let plain = r"^([a-zA-Z0-9][a-zA-Z0-9.-]*(:[0-9]+)?/)?[a-z0-9][a-z0-9._/-]*(:[a-zA-Z0-9_][a-zA-Z0-9_.-]*)?(@sha256:[0-9a-f]{64})?$";
    let transports = [
        "docker-daemon:",
        "containers-storage:",
        "docker-archive:",
        "oci-archive:",
        "oci:",
        "dir:",
        "sif:",
        "tarball:",
    ];
    if !regex::Regex::new(plain).context("invalid pattern")?.is_match(name)
        || name.contains("..")
        || transports.iter().any(|transport| name.starts_with(transport))
    {
        return Err(ErrorKind::InvalidInput
            .error(format!("`{name}` is not the name of an image"))
            .remedy("write [REGISTRY/]NAME[:TAG]; give an archive once with `immure build --image FILE`, and use its localhost/ tag"));
    }
    Ok(name.split('/').next().filter(|_| !is_short(name) && !name.starts_with(LOCAL)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_without_a_registry_can_mean_an_archives_image() {
        for name in ["tools", "tools:1.2", "team/tools"] {
            assert!(is_short(name), "{name}");
        }
        for name in ["registry.example.com/tools", "host:5000/tools", "localhost/tools"] {
            assert!(!is_short(name), "{name}");
        }
    }

    #[test]
    fn a_checkout_can_name_no_file_and_no_daemon_of_the_host() {
        assert_eq!(
            registry_of("r.example.com:5000/a/b:1.0-x").unwrap(),
            Some("r.example.com:5000")
        );
        for local in ["python:3.12-slim", "docker:cli", "localhost/tools"] {
            assert_eq!(registry_of(local).unwrap(), None);
        }
        for name in [
            "/home/a.tar",
            "./a.tar",
            "oci-archive:/a.tar",
            "dir:1/../../a",
            "docker-daemon:a",
            "-x",
            "",
        ] {
            assert!(registry_of(name).is_err(), "{name}");
        }
    }
}
