//! The certificate authority of one attempt, with which the relay ends the worker's TLS.
//!
//! Its key is made in memory and never leaves this process. Only the sandbox trusts it.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio_rustls::LazyConfigAcceptor;

use super::stream::Stream;
use super::tls::provider;
use crate::base::{Result, ResultExt, dirs, lock};
use crate::policy::grant::Host;

const DAY: Duration = Duration::from_secs(24 * 3600);

pub struct Certifier {
    authority: CertifiedIssuer<'static, KeyPair>,
    servers: Mutex<HashMap<Host, Arc<ServerConfig>>>,
}

pub enum HandshakeError {
    /// The worker asked for this name, which is not the one that it connected to.
    OtherName(String),
    Failed(io::Error),
}

impl Certifier {
    pub fn new() -> Result<Self> {
        let make = || {
            let mut params = dated(&format!("immure attempt {}", dirs::random_hex(6)), Vec::new())?;
            params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
            params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
            CertifiedIssuer::self_signed(params, KeyPair::generate()?)
        };
        Ok(Self {
            authority: make().context("cannot make the attempt's authority")?,
            servers: Mutex::default(),
        })
    }

    /// The authority's certificate, in DER.
    pub fn certificate(&self) -> Vec<u8> {
        self.authority.der().to_vec()
    }

    /// Answers the worker's handshake as `host`.
    pub async fn accept(&self, worker: Stream, host: &Host) -> Result<Stream, HandshakeError> {
        let started = LazyConfigAcceptor::new(Default::default(), worker)
            .await
            .map_err(HandshakeError::Failed)?;
        if let Some(name) =
            started.client_hello().server_name().filter(|name| name.parse().as_ref() != Ok(host))
        {
            return Err(HandshakeError::OtherName(name.into()));
        }
        let server =
            self.server(host).map_err(|error| HandshakeError::Failed(io::Error::other(error)))?;
        started.into_stream(server).await.map(Stream::tls).map_err(HandshakeError::Failed)
    }

    fn server(
        &self,
        host: &Host,
    ) -> Result<Arc<ServerConfig>, Box<dyn std::error::Error + Send + Sync>> {
        if let Some(known) = lock(&self.servers).get(host) {
            return Ok(known.clone());
        }
        let names = match host {
            Host::Name(name) => vec![name.clone()],
            // Through a proxy, npm checks the certificate of an address against this name.
            Host::Address(address) => vec![address.to_string(), "localhost".into()],
        };
        let mut params = dated("immure relay", names)?;
        // Python refuses a certificate without the key identifiers that these two bring.
        (params.use_authority_key_identifier_extension, params.is_ca) = (true, IsCa::ExplicitNoCa);
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let key = KeyPair::generate()?;
        let chain = vec![params.signed_by(&key, &self.authority)?.into()];
        let mut server = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
        server.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        // A ticket that a client never reads turns its close into a reset.
        server.send_tls13_tickets = 0;
        Ok(lock(&self.servers).entry(host.clone()).or_insert(server.into()).clone())
    }
}

/// The terms of a certificate that is valid for a year. It is backdated, since clocks differ.
fn dated(name: &str, hosts: Vec<String>) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name.push(DnType::CommonName, name);
    let now =
        rcgen::date_time_ymd(1970, 1, 1) + std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
    (params.not_before, params.not_after) = (now - 7 * DAY, now + 365 * DAY);
    Ok(params)
}
