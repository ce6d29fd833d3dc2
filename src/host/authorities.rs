//! The certificate authorities that the user's environment names, and trust stores that hold them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use base64::Engine;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::{Deserialize, Serialize};

use crate::base::Context;
use crate::base::text::escape;

/// The variables that name a PEM file of authorities.
pub const VARIABLES: [&str; 13] = [
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "DENO_CERT",
    "GIT_SSL_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "HTTPLIB2_CA_CERTS",
    "NIX_SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    "NPM_CONFIG_CAFILE",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
];
/// Where distributions keep the system's roots. Each comes in with `/etc`.
const SYSTEM_BUNDLES: [&str; 6] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/pki/tls/cert.pem",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/certs/ca-bundle.crt",
    "/etc/ssl/cert.pem",
];
const SYSTEM_DIRECTORIES: [&str; 2] = ["/etc/ssl/certs", "/etc/pki/tls/certs"];
const MAX_FILE: u64 = 1 << 20;
/// The password that every JVM's own store has.
const JAVA_PASSWORD: &str = "changeit";

/// What a sandbox is to trust beyond its system's roots. It holds certificates alone, though a file
/// may have a private key beside them.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Authorities {
    /// In DER.
    pub certificates: BTreeSet<Vec<u8>>,
    /// The variables that name the system's roots, which some programs do not read unasked.
    pub system_variables: BTreeMap<String, PathBuf>,
}

impl Authorities {
    /// Reads `ca` and the files that the environment names. With `shares_system`, the sandbox has this
    /// host's `/etc`. Also returns a line for each file that cannot be used.
    pub fn find(context: &Context, ca: Option<&Path>, shares_system: bool) -> (Self, Vec<String>) {
        let (mut found, mut notes, mut files) = (Self::default(), Vec::new(), named_files(context));
        let is_system =
            |path: &PathBuf| SYSTEM_BUNDLES.iter().any(|known| path == Path::new(known));
        if shares_system {
            files.retain(|file| !is_system(file));
            let named =
                VARIABLES.iter().filter_map(|name| Some((name.to_string(), context.path(name)?)));
            found.system_variables = named.filter(|(_, path)| is_system(path)).collect();
        }
        for file in files.iter().map(PathBuf::as_path).chain(ca) {
            match read(file) {
                Ok(certificates) => found.certificates.extend(certificates),
                Err(why) => notes.push(format!(
                    "the authorities in {} are not trusted inside: {why}",
                    escape(file)
                )),
            }
        }
        let is_known = |roots: BTreeSet<Vec<u8>>| found.certificates.is_subset(&roots);
        if shares_system && !found.certificates.is_empty() && is_known(system_roots()) {
            // Some programs have roots of their own, and were being told of the system's.
            let bundle = SYSTEM_BUNDLES
                .map(PathBuf::from)
                .into_iter()
                .find(|path| path.exists())
                .unwrap_or_default();
            found.system_variables = VARIABLES.map(|name| (name.into(), bundle.clone())).into();
            found.certificates.clear();
        }
        (found, notes)
    }

    /// A PEM bundle and a Java key store, each with the system's roots too, since most programs take
    /// one in their place. `None` if those roots are enough.
    pub fn stores(&self) -> Option<[Vec<u8>; 2]> {
        let all: BTreeSet<_> = self
            .certificates
            .first()
            .map(|_| system_roots())?
            .union(&self.certificates)
            .cloned()
            .collect();
        Some([pem(&all), java_key_store(&all)])
    }
}

/// The files that the environment names.
pub fn named_files(context: &Context) -> Vec<PathBuf> {
    let mut files = BTreeSet::from_iter(
        VARIABLES.iter().chain(&["npm_config_cafile"]).filter_map(|name| context.path(name)),
    );
    let directories = context.non_empty("SSL_CERT_DIR").into_iter().flat_map(std::env::split_paths);
    let is_own = |dir: &PathBuf| {
        dir.is_absolute() && !SYSTEM_DIRECTORIES.iter().any(|known| dir == Path::new(known))
    };
    // OpenSSL reads only the names that `openssl rehash` makes, such as `5ed36f99.0`.
    let is_hashed = |path: &PathBuf| {
        path.extension().and_then(|end| end.to_str()?.parse::<u8>().ok()).is_some()
    };
    let entries = directories.filter(is_own).flat_map(fs::read_dir).flatten().flatten();
    files.extend(entries.map(|entry| entry.path()).filter(is_hashed));
    files.into_iter().collect()
}

/// The certificates in a PEM file, in DER.
pub fn read(file: &Path) -> Result<Vec<Vec<u8>>, String> {
    let found = fs::metadata(file).map_err(|error| error.to_string())?;
    if !found.is_file() || found.len() > MAX_FILE {
        return Err("it is not a regular file of at most 1 MiB".into());
    }
    let bytes = fs::read(file).map_err(|error| error.to_string())?;
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    let certificates =
        CertificateDer::pem_slice_iter(text.as_bytes()).map(|der| der.map(|der| der.to_vec()));
    match certificates.collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        _ => Err("it holds no certificate in PEM form".into()),
    }
}

fn system_roots() -> BTreeSet<Vec<u8>> {
    SYSTEM_BUNDLES.iter().find_map(|file| read(file.as_ref()).ok()).into_iter().flatten().collect()
}

pub fn pem(certificates: &BTreeSet<Vec<u8>>) -> Vec<u8> {
    let mut text = String::new();
    for der in certificates {
        text += "-----BEGIN CERTIFICATE-----\n";
        for line in der.chunks(48) {
            base64::prelude::BASE64_STANDARD.encode_string(line, &mut text);
            text.push('\n');
        }
        text += "-----END CERTIFICATE-----\n";
    }
    text.into()
}

/// Encodes a store in the JKS format, which every JVM reads.
fn java_key_store(certificates: &BTreeSet<Vec<u8>>) -> Vec<u8> {
    const MAGIC: u32 = 0xFEED_FEED;
    const VERSION: u32 = 2;
    const TRUSTED_CERTIFICATE: u32 = 2;
    let string = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    let mut store = [MAGIC, VERSION, certificates.len() as u32].map(u32::to_be_bytes).concat();
    for (number, der) in certificates.iter().enumerate() {
        let (alias, created) = (string(&number.to_string()), 0u64.to_be_bytes());
        let length = (der.len() as u32).to_be_bytes();
        store.extend(
            [
                &TRUSTED_CERTIFICATE.to_be_bytes()[..],
                &alias,
                &created,
                &string("X.509"),
                &length,
                der,
            ]
            .concat(),
        );
    }
    // The format ends in this digest, with this phrase.
    let password: Vec<u8> = JAVA_PASSWORD.encode_utf16().flat_map(u16::to_be_bytes).collect();
    let signed = [&password[..], b"Mighty Aphrodite", &store].concat();
    store.extend(ring::digest::digest(&ring::digest::SHA1_FOR_LEGACY_USE_ONLY, &signed).as_ref());
    store
}
