//! The server's side of TLS: its certificate, the names that a client's certificate proves, and each [`Session`].

mod names;
mod session;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::{RootCertStore, ServerConfig};

pub use self::session::Session;
use crate::config::TlsConfig;

/// A file named in `[tls]` that cannot be used. The message never quotes the file's contents.
#[derive(Debug, thiserror::Error)]
#[error("{key}: {file} {problem}")]
pub struct TlsError {
    key: &'static str,
    file: PathBuf,
    problem: String,
}

/// What the files named in `[tls]` held when they were read.
pub struct Tls {
    /// For the text port.
    pub text: Arc<ServerConfig>,
    /// For the HTTP port: the same, with ALPN.
    pub http: Arc<ServerConfig>,
    clients: Arc<dyn ClientCertVerifier>,
}

impl Tls {
    /// Reads the files, unless TLS is off.
    pub fn load(config: &TlsConfig) -> Result<Option<Self>, TlsError> {
        let (Some(certificate), Some(key)) = (&config.certificate, &config.key) else { return Ok(None) };
        let certificate = PemFile { key: "tls.certificate", file: certificate };
        let key = PemFile { key: "tls.key", file: key };
        #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds in seconds on any target")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());

        let clients = match &config.client_ca {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(file) => {
                let authorities = PemFile { key: "tls.client_ca", file };
                let builder = WebPkiClientVerifier::builder_with_provider(authorities.roots()?, provider.clone());
                let builder = if config.require_client_certificate { builder } else { builder.allow_unauthenticated() };
                builder.build().map_err(|error| authorities.refuse(format!("cannot be used: {error}")))?
            }
        };
        let mut text = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .expect("ring supports the default versions")
            .with_client_cert_verifier(clients.clone())
            .with_single_cert(certificate.certificates()?, key.private_key()?)
            .map_err(|error| match error {
                rustls::Error::InconsistentKeys(_) => key.refuse("is not the key of the first in tls.certificate"),
                rustls::Error::InvalidCertificate(_) => certificate.refuse(format!("cannot be used: {error}")),
                _ => key.refuse(format!("cannot be used: {error}")),
            })?;
        // A resumed session would skip the check of a certificate that has since expired.
        text.session_storage = Arc::new(NoServerSessionStorage {});
        text.send_tls13_tickets = 0;

        let mut http = text.clone();
        http.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Some(Self { text: Arc::new(text), http: Arc::new(http), clients }))
    }

    /// The names on a client's certificate, if the client CA vouches for it now.
    pub fn client_names(&self, chain: &[CertificateDer]) -> Option<Vec<String>> {
        let (leaf, intermediates) = chain.split_first().filter(|_| self.clients.offer_client_auth())?;
        self.clients.verify_client_cert(leaf, intermediates, UnixTime::now()).ok()?;
        names::of(leaf)
    }

    /// Whether a client without a certificate is refused.
    pub fn requires_client_certificate(&self) -> bool {
        self.clients.client_auth_mandatory()
    }
}

struct PemFile<'a> {
    key: &'static str,
    file: &'a Path,
}

impl PemFile<'_> {
    fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, TlsError> {
        match CertificateDer::pem_slice_iter(&self.read()?).collect::<Result<Vec<_>, pem::Error>>() {
            Ok(certificates) if !certificates.is_empty() => Ok(certificates),
            _ => Err(self.refuse("holds no whole certificate; it must be PEM, with a BEGIN CERTIFICATE line")),
        }
    }

    fn private_key(&self) -> Result<PrivateKeyDer<'static>, TlsError> {
        PrivateKeyDer::from_pem_slice(&self.read()?)
            .map_err(|_| self.refuse("holds no private key; it must be PEM, without a passphrase"))
    }

    fn roots(&self) -> Result<Arc<RootCertStore>, TlsError> {
        let mut roots = RootCertStore::empty();
        for certificate in self.certificates()? {
            roots.add(certificate).map_err(|error| self.refuse(format!("cannot be used: {error}")))?;
        }
        Ok(Arc::new(roots))
    }

    fn read(&self) -> Result<Vec<u8>, TlsError> {
        crate::config::read_text(self.file).map(String::into_bytes).map_err(|problem| self.refuse(problem))
    }

    fn refuse(&self, problem: impl Into<String>) -> TlsError {
        TlsError { key: self.key, file: self.file.to_owned(), problem: problem.into() }
    }
}
