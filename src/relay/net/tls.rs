//! TLS to upstreams. The system's roots are read when they are first needed.

use std::path::Path;
use std::path::PathBuf;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::sync::OnceCell;
use tokio_rustls::TlsConnector;

use super::stream::Stream;
use crate::base::{ErrorKind, Result, ResultExt};
use crate::host::authorities;
use crate::policy::grant::Host;

pub struct Tls {
    connector: OnceCell<TlsConnector>,
    /// Files of authorities to trust beside the system's.
    more: Vec<PathBuf>,
}

impl Tls {
    pub fn new(ca: Option<&Path>, more: Vec<PathBuf>) -> Result<Self> {
        Ok(Self { connector: OnceCell::new_with(ca.map(from_file).transpose()?), more })
    }

    pub async fn secure(&self, stream: Stream, host: &Host) -> Result<Stream, String> {
        let connector = self.connector.get_or_try_init(|| from_system(self.more.clone())).await?;
        let name = match host {
            Host::Name(name) => ServerName::try_from(name.clone()).map_err(|e| e.to_string())?,
            Host::Address(address) => ServerName::from(*address),
        };
        connector.connect(name, stream).await.map(Stream::tls).map_err(|error| {
            let untrusted = error.to_string().contains("UnknownIssuer");
            let hint = if untrusted { "; name a private authority in [relay] ca" } else { "" };
            format!("TLS with {host} failed: {error}{hint}")
        })
    }
}

fn from_file(path: &Path) -> Result<TlsConnector> {
    if !path.is_absolute() {
        return Err(ErrorKind::InvalidInput
            .error("[relay] ca is a relative path")
            .remedy("start it with `/` or `~/`"));
    }
    let unusable = || format!("cannot use {} as [relay] ca", path.display());
    let certificates =
        (CertificateDer::pem_file_iter(path).and_then(Iterator::collect)).with_context(unusable)?;
    connector(certificates).with_context(unusable)
}

async fn from_system(more: Vec<PathBuf>) -> Result<TlsConnector, String> {
    let load = move || {
        let named = more.iter().flat_map(|file| authorities::read(file)).flatten();
        named.map(Into::into).chain(rustls_native_certs::load_native_certs().certs).collect()
    };
    connector(tokio::task::spawn_blocking(load).await.map_err(|error| error.to_string())?)
        .map_err(|why| format!("the system's roots: {why}; install them, or set [relay] ca"))
}

fn connector(certificates: Vec<CertificateDer<'static>>) -> Result<TlsConnector, String> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    if roots.is_empty() {
        return Err("there is no certificate in PEM form".into());
    }
    // Named here, so that an embedding program's own provider neither matters nor changes.
    #[allow(deprecated, reason = "the post-quantum provider needs a far larger C build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let mut config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(Arc::new(config).into())
}
