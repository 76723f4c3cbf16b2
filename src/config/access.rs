//! The `[access]` and `[tls]` sections. They name the files that hold secrets, and never hold one themselves.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Config, Invalid, units, within};

/// Who may do what.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AccessConfig {
    /// Lets a server with no tokens and no client CA listen beyond loopback, open to all who can reach it.
    pub allow_unauthenticated: bool,
    /// How long a connection has to finish its TLS handshake and show a credential.
    #[serde(with = "units::duration")]
    pub auth_timeout: Duration,
    /// The tokens that are accepted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tokens: Vec<TokenGrant>,
    /// The roles of client certificates.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub certificates: Vec<CertificateGrant>,
}

/// Gives roles to the tokens in one file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TokenGrant {
    /// Holds one token a line.
    pub file: PathBuf,
    /// What their holders may do.
    pub roles: Vec<Role>,
}

/// Gives roles to the client certificates that bear one name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CertificateGrant {
    /// A common name, or a DNS or URI alternative name; `*` stands for every certificate that the client CA signed.
    pub name: String,
    /// What their holders may do.
    pub roles: Vec<Role>,
}

/// A part of the commands and routes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Sends, publishes, enqueues and registers cron entries.
    Produce,
    /// Receives, subscribes, and takes and finishes jobs.
    Consume,
    /// Reads figures, listings and jobs.
    Monitor,
    /// Does everything, and alone deletes, changes, pauses and backs up.
    Admin,
}

/// Encryption, on both ports.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TlsConfig {
    /// The server's certificate and then its intermediates, in PEM. Setting it turns TLS on.
    pub certificate: Option<PathBuf>,
    /// The certificate's private key, in PEM.
    pub key: Option<PathBuf>,
    /// The authorities that sign client certificates, in PEM. Setting it turns authentication on.
    pub client_ca: Option<PathBuf>,
    /// With a client CA, whether a client that has no certificate is refused before it can show a token.
    pub require_client_certificate: bool,
}

impl Config {
    /// Whether clients must show a token or a certificate.
    pub fn authenticates(&self) -> bool {
        !self.access.tokens.is_empty() || self.tls.client_ca.is_some()
    }

    /// Whether other machines can reach the ports.
    pub fn is_exposed(&self) -> bool {
        !self.server.host.to_canonical().is_loopback()
    }

    pub(super) fn check_access(&self) -> Result<(), Invalid> {
        let Self { access, tls, .. } = self;
        within("access.auth_timeout", access.auth_timeout, Duration::from_millis(1)..=units::DAY)?;
        tls.check()?;
        if !access.certificates.is_empty() && tls.client_ca.is_none() {
            return Err(Invalid::new("access.certificates", "needs tls.client_ca, the authority that signs them"));
        }
        if self.is_exposed() && !self.authenticates() && !access.allow_unauthenticated {
            let problem = format!(
                "is {}, which other machines can reach, and nothing asks who they are; add access.tokens or \
                 tls.client_ca, or set access.allow_unauthenticated = true if the network is trusted",
                self.server.host
            );
            return Err(Invalid::new("server.host", problem));
        }
        Ok(())
    }
}

impl TlsConfig {
    fn check(&self) -> Result<(), Invalid> {
        for (key, file) in [("tls.certificate", &self.certificate), ("tls.key", &self.key)] {
            if file.as_ref().is_some_and(|file| file.to_string_lossy().contains("-----BEGIN")) {
                return Err(Invalid::new(key, "holds PEM text; it must be the path of a file that holds it"));
            }
        }
        match (&self.certificate, &self.key, &self.client_ca) {
            (Some(_), None, _) => Err(Invalid::new("tls.certificate", "needs tls.key, its private key")),
            (None, Some(_), _) => Err(Invalid::new("tls.key", "needs tls.certificate")),
            (None, None, Some(_)) => Err(Invalid::new("tls.client_ca", "needs tls.certificate and tls.key")),
            _ => Ok(()),
        }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(formatter)
    }
}

impl Default for AccessConfig {
    fn default() -> Self {
        Self {
            allow_unauthenticated: false,
            auth_timeout: Duration::from_secs(5),
            tokens: Vec::new(),
            certificates: Vec::new(),
        }
    }
}

impl Default for TlsConfig {
    fn default() -> Self {
        Self { certificate: None, key: None, client_ca: None, require_client_certificate: true }
    }
}
