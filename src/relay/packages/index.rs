//! Reads a registry's index for the files that it lists, and takes out those that are too new.

use std::collections::BTreeMap;

use html5gum::{Token, Tokenizer};
use jiff::Timestamp;
use regex::Regex;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::policy::grant::Url;

/// What an index lists.
#[derive(Default)]
pub struct Listing {
    /// URLs, which may be relative to the index.
    pub files: Vec<String>,
    /// The index without what is too new, if there is a cutoff.
    pub filtered: Option<Vec<u8>>,
}

const NO_TIMES: &str =
    "the registry does not say when its files were published, which min_age needs";

/// The origin of an absolute URL, and its path with its query.
pub fn split_url(url: &str) -> Option<(Url, String)> {
    let uri: hyper::Uri = url.parse().ok()?;
    let host = uri.authority()?.as_str().rsplit('@').next()?;
    Some((
        format!("{}://{host}", uri.scheme_str()?).parse().ok()?,
        uri.path_and_query()?.to_string(),
    ))
}

/// Where `link` leads from the page at `base`.
pub fn resolve(base: &str, link: &str) -> Option<(Url, String)> {
    let link = oxiri::IriRef::parse(link.trim().replace(' ', "%20")).ok()?;
    split_url(oxiri::Iri::parse(base).ok()?.resolve(&link).ok()?.as_str())
}

fn is_old(time: Option<&str>, cutoff: Timestamp) -> bool {
    time.and_then(|time| time.parse::<Timestamp>().ok()).is_some_and(|time| time <= cutoff)
}

fn malformed(error: serde_json::Error) -> String {
    format!("the registry's index is malformed: {error}")
}

/// Reads npm's description of a package. Its versions are not parsed whole, as they can fill 100 MB.
pub fn npm(body: &[u8], cutoff: Option<Timestamp>) -> Result<Listing, String> {
    #[derive(Deserialize)]
    struct Version {
        dist: Dist,
    }
    #[derive(Deserialize)]
    struct Dist {
        tarball: String,
    }
    let package: BTreeMap<String, &RawValue> = serde_json::from_slice(body).map_err(malformed)?;
    if !package.contains_key("versions") && !package.contains_key("time") {
        let version = serde_json::from_slice::<Version>(body)
            .ok()
            .filter(|_| cutoff.is_none())
            .ok_or("the registry's reply describes no package")?;
        return Ok(Listing { files: vec![version.dist.tarball], filtered: None });
    }
    let part = |key: &str| package.get(key).map_or("{}", |part| part.get());
    let mut versions: BTreeMap<String, &RawValue> =
        serde_json::from_str(part("versions")).map_err(malformed)?;
    let mut filtered = None;
    if let Some(cutoff) = cutoff {
        let [mut times, mut tags]: [BTreeMap<String, Value>; 2] = [
            serde_json::from_str(part("time")).map_err(malformed)?,
            serde_json::from_str(part("dist-tags")).map_err(malformed)?,
        ];
        if times.is_empty() && !versions.is_empty() {
            return Err(NO_TIMES.into());
        }
        for (version, _) in versions
            .extract_if(.., |version, _| {
                !is_old(times.get(version).and_then(Value::as_str), cutoff)
            })
            .collect::<Vec<_>>()
        {
            times.remove(&version);
        }
        let numbers = |version: &str| {
            version.split('.').map(str::parse).collect::<Result<Vec<u64>, _>>().ok()
        };
        let ceiling = tags.get("latest").and_then(Value::as_str).and_then(numbers);
        tags.retain(|_, version| {
            version.as_str().is_some_and(|version| versions.contains_key(version))
        });
        let releases = versions.keys().filter_map(|version| Some((numbers(version)?, version)));
        if let Some((_, newest)) = releases
            .filter(|(numbers, _)| ceiling.as_ref().is_none_or(|ceiling| numbers <= ceiling))
            .max()
        {
            tags.entry("latest".into()).or_insert(json!(newest));
        }
        let raw = serde_json::value::to_raw_value;
        let parts = [
            ("versions", serde_json::value::to_raw_value(&versions).map_err(malformed)?),
            ("time", raw(&times).map_err(malformed)?),
            ("dist-tags", raw(&tags).map_err(malformed)?),
        ];
        let mut package = package.clone();
        package.extend(parts.iter().map(|(key, part)| (key.to_string(), &**part)));
        filtered = Some(serde_json::to_vec(&package).map_err(malformed)?);
    }
    let files =
        versions.values().filter_map(|version| serde_json::from_str::<Version>(version.get()).ok());
    Ok(Listing { files: files.map(|version| version.dist.tarball).collect(), filtered })
}

/// Reads a project's page of Python's simple index, in JSON or HTML.
pub fn pip(body: &[u8], cutoff: Option<Timestamp>) -> Result<Listing, String> {
    if !body.trim_ascii_start().starts_with(b"{") {
        return pip_html(body, cutoff);
    }
    let mut page: Value = serde_json::from_slice(body).map_err(malformed)?;
    let files = page["files"].as_array_mut().ok_or("the registry's index lists no files")?;
    if let Some(cutoff) = cutoff {
        if !files.is_empty() && files.iter().all(|file| file["upload-time"].is_null()) {
            return Err(NO_TIMES.into());
        }
        files.retain(|file| is_old(file["upload-time"].as_str(), cutoff));
    }
    let text =
        |key| Vec::from_iter(files.iter().filter_map(|file| file[key].as_str().map(String::from)));
    let (urls, names) = (text("url"), text("filename").join(" "));
    if let Some(Value::Array(versions)) = page.get_mut("versions") {
        versions.retain(|version| {
            version.as_str().is_some_and(|version| {
                ["-", ".tar", ".zip"].iter().any(|end| names.contains(&format!("-{version}{end}")))
            })
        });
    }
    Ok(Listing { files: urls, filtered: cutoff.map(|_| page.to_string().into()) })
}

fn pip_html(body: &[u8], cutoff: Option<Timestamp>) -> Result<Listing, String> {
    let escape =
        |text: &str| text.replace('&', "&amp;").replace('<', "&lt;").replace('"', "&quot;");
    let (mut files, mut page, mut base, mut links, mut has_times) =
        (Vec::new(), "<!DOCTYPE html>\n".to_owned(), None, 0, false);
    for token in Tokenizer::new(body).flatten() {
        let Token::StartTag(tag) = token else { continue };
        let pairs = tag.attributes.iter().map(|(name, value)| {
            [name, &value.value].map(|text| String::from_utf8_lossy(text).into_owned()).into()
        });
        let attributes: BTreeMap<String, String> = pairs.collect();
        let Some(href) = attributes.get("href") else { continue };
        if tag.name.as_slice() == b"base" {
            page += &format!("<base href=\"{}\">\n", escape(base.insert(href.clone())));
        } else if tag.name.as_slice() == b"a" {
            let time = attributes.get("data-upload-time").map(String::as_str);
            (links, has_times) = (links + 1, has_times || time.is_some());
            if cutoff.is_none_or(|cutoff| is_old(time, cutoff)) {
                let based = base
                    .as_ref()
                    .and_then(|base| resolve(base, href))
                    .map(|(origin, target)| format!("{origin}{target}"));
                files.push(based.unwrap_or(href.clone()));
                let written: String = attributes
                    .iter()
                    .map(|(name, value)| format!(" {}=\"{}\"", escape(name), escape(value)))
                    .collect();
                let name = href
                    .split(['#', '?'])
                    .next()
                    .and_then(|url| url.rsplit('/').next())
                    .unwrap_or_default();
                page += &format!("<a{written}>{}</a><br>\n", escape(name));
            }
        }
    }
    if cutoff.is_some() && links > 0 && !has_times {
        return Err(NO_TIMES.into());
    }
    Ok(Listing { files, filtered: cutoff.map(|_| page.into()) })
}

/// Where a Cargo registry keeps its crates.
pub struct Downloads {
    pub origin: Url,
    pub targets: Regex,
    /// Whether the registry's token goes there too.
    pub needs_login: bool,
}

/// Reads a Cargo registry's `config.json`.
pub fn cargo(body: &[u8]) -> Option<Downloads> {
    const MARKERS: [&str; 5] =
        ["{crate}", "{version}", "{prefix}", "{lowerprefix}", "{sha256-checksum}"];
    let settings: Value = serde_json::from_slice(body).ok()?;
    let mut template = settings["dl"].as_str()?.to_owned();
    if !MARKERS.iter().any(|marker| template.contains(marker)) {
        template += "/{crate}/{version}/download";
    }
    let (origin, target) = split_url(&MARKERS.iter().fold(template, |text, marker| {
        text.replace(marker, if marker.contains("prefix") { "MARKERDIRS" } else { "MARKERWORD" })
    }))?;
    let pattern = regex::escape(&target)
        .replace("MARKERDIRS", r"[\w-]+(/[\w-]+)?")
        .replace("MARKERWORD", r"\w([\w.+-]|%2[Bb])*");
    Some(Downloads {
        origin,
        targets: Regex::new(&format!("^{pattern}$")).ok()?,
        needs_login: settings["auth-required"] == true,
    })
}
