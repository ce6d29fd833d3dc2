//! TLS to upstreams. The system's roots are read when they are first needed.

use std::path::Path;
use std::path::PathBuf;
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};
use tokio::sync::OnceCell;
use tokio_rustls::TlsConnector;

use super::stream::Stream;
use crate::base::{ErrorKind, Result, ResultExt};
use crate::host::authorities;
use crate::policy::grant::Host;

pub struct Tls {
    config: OnceCell<ClientConfig>,
    /// Files of authorities to trust beside the system's.
    more: Vec<PathBuf>,
}

impl Tls {
    pub fn new(ca: Option<&Path>, more: Vec<PathBuf>) -> Result<Self> {
        Ok(Self { config: OnceCell::new_with(ca.map(from_file).transpose()?), more })
    }

    pub async fn secure(
        &self,
        stream: Stream,
        host: &Host,
        offers_http2: bool,
    ) -> Result<Stream, String> {
        let mut config =
            self.config.get_or_try_init(|| from_system(self.more.clone())).await?.clone();
        config.alpn_protocols =
            offers_http2.then(|| b"h2".into()).into_iter().chain([b"http/1.1".into()]).collect();
        let connector = TlsConnector::from(Arc::new(config));
        let name = match host {
            Host::Name(name) => ServerName::try_from(name.clone()).map_err(|e| e.to_string())?,
            Host::Address(address) => ServerName::from(*address),
        };
        connector.connect(name, stream).await.map(Stream::tls).map_err(|error| {
            let untrusted =
                error.get_ref().and_then(|error| error.downcast_ref()).is_some_and(lacks_authority);
            let hint = if untrusted { "; name a private authority in [relay] ca" } else { "" };
            format!("TLS with {host} failed: {error}{hint}")
        })
    }
}

fn from_file(path: &Path) -> Result<ClientConfig> {
    if !path.is_absolute() {
        return Err(ErrorKind::InvalidInput
            .error("[relay] ca is a relative path")
            .remedy("start it with `/` or `~/`"));
    }
    let unusable = || format!("cannot use {} as [relay] ca", path.display());
    let certificates =
        (CertificateDer::pem_file_iter(path).and_then(Iterator::collect)).with_context(unusable)?;
    trusting(certificates).with_context(unusable)
}

async fn from_system(more: Vec<PathBuf>) -> Result<ClientConfig, String> {
    let load = move || {
        let named = more.iter().flat_map(|file| authorities::read(file)).flatten();
        named.map(Into::into).chain(rustls_native_certs::load_native_certs().certs).collect()
    };
    trusting(tokio::task::spawn_blocking(load).await.map_err(|error| error.to_string())?)
        .map_err(|why| format!("the system's roots: {why}; install them, or set [relay] ca"))
}

/// The cryptography for both sides. It is named here, so that an embedding program's own provider
/// neither matters nor changes.
pub(super) fn provider() -> Arc<CryptoProvider> {
    #[allow(deprecated, reason = "the post-quantum provider needs a far larger C build")]
    Arc::new(rustls::crypto::ring::default_provider())
}

fn trusting(certificates: Vec<CertificateDer<'static>>) -> Result<ClientConfig, String> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates.iter().cloned());
    let chains = WebPkiServerVerifier::builder_with_provider(roots.into(), provider()).build();
    let chains = chains.map_err(|_| "there is no certificate in PEM form")?;
    Ok(ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier { chains, certificates }))
        .with_no_client_auth())
}

fn is_authority_itself(error: &rustls::Error) -> bool {
    matches!(error, rustls::Error::InvalidCertificate(CertificateError::Other(other))
        if matches!(other.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity)))
}

fn lacks_authority(error: &rustls::Error) -> bool {
    is_authority_itself(error) || *error == CertificateError::UnknownIssuer.into()
}

/// Verifies chains as usual, and also accepts a server that shows a trusted certificate itself.
/// `openssl req -x509` marks such a certificate as an authority, which webpki refuses for a server.
#[derive(Debug)]
struct Verifier {
    chains: Arc<WebPkiServerVerifier>,
    certificates: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match self.chains.verify_server_cert(shown, intermediates, name, ocsp, now) {
            // webpki has checked the dates by the time that it reports this.
            Err(error)
                if is_authority_itself(&error)
                    && self.certificates.iter().any(|known| known[..] == shown[..]) =>
            {
                rustls::client::verify_server_name(&shown.try_into()?, name)
                    .map(|()| ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chains.verify_tls12_signature(message, shown, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chains.verify_tls13_signature(message, shown, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}
