//! Which paths of a registry are downloads. Its other pages, such as the user's tokens, stay shut.

use crate::policy::grant::{Ecosystem, RequestPath};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Role {
    /// A list of files, which the relay reads to learn them.
    Index,
    File,
    /// One version's description at an npm registry, which does not say its age.
    Version,
}

/// What `path`, below a registry's own, is to that ecosystem's clients.
pub fn role(ecosystem: Ecosystem, path: &str) -> Option<Role> {
    RequestPath::parse_with_encoded_slashes(path).ok()?;
    let path = percent_encoding::percent_decode_str(path).decode_utf8().ok()?;
    let parts = Vec::from_iter(path.split('/').skip(1));
    let is_name = |name: &str| {
        name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-~".contains(&byte))
    };
    match ecosystem {
        Ecosystem::Npm => match parts[usize::from(parts[0].starts_with('@'))..] {
            [name] if is_name(name) => Some(Role::Index),
            [name, version]
                if is_name(name)
                    && is_name(version)
                    && !version.starts_with('-')
                    && is_version(version) =>
            {
                Some(Role::Version)
            }
            [name, "-", .., file] if is_name(name) && file.ends_with(".tgz") => Some(Role::File),
            _ => None,
        },
        Ecosystem::Pip => {
            matches!(parts[..], [name] | [name, ""] if is_name(name)).then_some(Role::Index)
        }
        Ecosystem::Cargo => match parts[..] {
            ["config.json"] => Some(Role::Index),
            [.., name] if is_name(name) && format!("/{}/{name}", crate_prefix(name)) == path => {
                Some(Role::File)
            }
            _ => None,
        },
        Ecosystem::Go => {
            let is_checksum =
                matches!(parts[..], ["sumdb", _, _, ..] | ["latest"] | ["lookup" | "tile", _, ..]);
            (is_checksum || matches!(parts[..], [_, .., "@v", _] | [_, .., "@latest"]))
                .then_some(Role::File)
        }
        Ecosystem::Apt => {
            let is_flat = |file: &str| {
                let stem = file.split('.').next().unwrap_or(file);
                file.ends_with(".deb")
                    || ["InRelease", "Release", "Packages", "Sources"].contains(&stem)
            };
            (matches!(parts[..], ["dists" | "pool", _, ..])
                || parts.last().copied().is_some_and(is_flat))
            .then_some(Role::File)
        }
        Ecosystem::Maven => match parts[..] {
            [.., file]
                if file.starts_with("maven-metadata.xml") || file == "archetype-catalog.xml" =>
            {
                Some(Role::File)
            }
            [".meta", "prefixes.txt"] => Some(Role::File),
            [_, .., artifact, _, file] if file.starts_with(&format!("{artifact}-")) => {
                Some(Role::File)
            }
            _ => None,
        },
    }
}

fn is_version(text: &str) -> bool {
    text == "latest" || text.starts_with(|c: char| c.is_ascii_digit())
}

/// The directories of a crate in Cargo's index. `name` is ASCII.
fn crate_prefix(name: &str) -> String {
    match name.len() {
        ..3 => name.len().to_string(),
        3 => format!("3/{}", &name[..1]),
        _ => format!("{}/{}", &name[..2], &name[2..4]),
    }
}

/// The path of the index that would list the file at `path`, below a registry's own.
pub fn index_for(ecosystem: Ecosystem, path: &str) -> Option<String> {
    let path = percent_encoding::percent_decode_str(path).decode_utf8().ok()?;
    let index = match ecosystem {
        Ecosystem::Cargo => "/config.json".into(),
        Ecosystem::Npm if path.contains("/-/") && !path.ends_with(".tgz") => return None,
        Ecosystem::Npm => {
            let parts = Vec::from_iter(path.split("/-/").next()?.split('/'));
            let scoped =
                parts.windows(2).find(|pair| pair[0].starts_with('@')).map(|pair| pair.join("%2f"));
            let by_file = || Some(before_version(parts.last()?.strip_suffix(".tgz")?)?.to_owned());
            format!(
                "/{}",
                scoped.or_else(|| if path.contains("/-/") {
                    parts.last().map(|name| name.to_string())
                } else {
                    by_file()
                })?
            )
        }
        Ecosystem::Pip => {
            let file = path.rsplit('/').next()?.trim_end_matches(".metadata");
            let name = before_version(file).filter(|_| {
                [".whl", ".tar.gz", ".zip", ".tar.bz2"].iter().any(|end| file.ends_with(end))
            })?;
            format!(
                "/{}/",
                Vec::from_iter(name.split(['-', '_', '.']).filter(|part| !part.is_empty()))
                    .join("-")
                    .to_lowercase()
            )
        }
        Ecosystem::Go | Ecosystem::Maven | Ecosystem::Apt => return None,
    };
    (role(ecosystem, &index) == Some(Role::Index)).then_some(index)
}

fn before_version(file: &str) -> Option<&str> {
    file.match_indices('-')
        .find(|(at, _)| file[at + 1..].starts_with(|c: char| c.is_ascii_digit()))
        .map(|(at, _)| &file[..at])
}

#[cfg(test)]
mod tests {
    use super::*;
    use Ecosystem::*;

    #[test]
    fn only_the_paths_of_downloads_have_a_role() {
        for (ecosystem, path) in [
            (Npm, "/@corp%2futil"),
            (Npm, "/@corp/util/-/util-1.0.0.tgz"),
            (Pip, "/my-lib/"),
            (Cargo, "/se/rd/serde"),
            (Cargo, "/3/s/syn"),
            (Go, "/a.test/b/@v/list"),
            (Maven, "/org/x/lib/1.0/lib-1.0.jar"),
            (Apt, "/dists/stable/main/binary-amd64/by-hash/SHA256/ab"),
            (Apt, "/pool/main/g/gcc/g%2b%2b_12~1_amd64.deb"),
        ] {
            assert!(role(ecosystem, path).is_some(), "{path}");
        }
        for path in [
            "/",
            "/-/npm/v1/tokens",
            "/-/whoami",
            "/api/v1/me/tokens",
            "/api/security/token",
            "/a/..%2f-%2fwhoami",
            "/%2d/whoami",
            "/@/",
            "/é/é",
        ] {
            assert_eq!(
                [Npm, Pip, Cargo, Go, Maven, Apt].map(|ecosystem| role(ecosystem, path)),
                [None; 6],
                "{path}"
            );
        }
    }

    #[test]
    fn a_file_leads_back_to_its_index() {
        for (ecosystem, path, index) in [
            (Pip, "/p/ab/My_Lib.x-1.0-py3-none-any.whl.metadata", "/my-lib-x/"),
            (Npm, "/r/@corp/util/-/util-1.0.0.tgz", "/@corp%2futil"),
            (Npm, "/r/left-pad/-/x.tgz", "/left-pad"),
            (Npm, "/files/left-pad-1.0.0.tgz", "/left-pad"),
        ] {
            assert_eq!(index_for(ecosystem, path).as_deref(), Some(index));
        }
    }
}
