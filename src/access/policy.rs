//! The credentials that the server accepts, as its files gave them at one moment.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ring::digest::{SHA256, digest};
use rustls::pki_types::CertificateDer;

use super::Roles;
use crate::config::{self, CertificateGrant, Config};
use crate::tls::{Tls, TlsError};

/// Shorter tokens could be guessed; longer ones would not fit in what an unauthenticated client may send.
const TOKEN_LENGTH: std::ops::RangeInclusive<usize> = 16..=512;

/// A token, certificate or key that cannot be used. The message never quotes a file's contents.
#[derive(Debug, thiserror::Error)]
pub enum PolicyError {
    /// A file named in `access.tokens`.
    #[error("access.tokens: {file} {problem}")]
    Tokens {
        /// The file.
        file: PathBuf,
        /// What is wrong with it.
        problem: String,
    },
    /// A file named in `[tls]`.
    #[error(transparent)]
    Tls(#[from] TlsError),
}

/// Stands for a token everywhere: it is no secret, and the time taken to look it up tells nothing about one.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Fingerprint([u8; 32]);

impl Fingerprint {
    pub(super) fn of(token: &[u8]) -> Self {
        Self(digest(&SHA256, token).as_ref().try_into().expect("SHA-256 gives 32 bytes"))
    }
}

/// Maps credentials to roles. A reload makes a new one.
pub struct Policy {
    pub(super) authenticates: bool,
    pub(super) auth_timeout: Duration,
    pub(super) tls: Option<Tls>,
    tokens: HashMap<Fingerprint, Roles>,
    certificates: Vec<CertificateGrant>,
}

impl Policy {
    /// Reads every token, certificate and key that the settings name.
    pub fn load(config: &Config) -> Result<Self, PolicyError> {
        let mut tokens = HashMap::new();
        for grant in &config.access.tokens {
            let refuse = |problem| PolicyError::Tokens { file: grant.file.clone(), problem };
            for token in read_tokens(&grant.file).map_err(refuse)? {
                let roles: &mut Roles = tokens.entry(token).or_default();
                *roles = *roles | grant.roles.iter().collect();
            }
        }
        Ok(Self {
            authenticates: config.authenticates(),
            auth_timeout: config.access.auth_timeout,
            tls: Tls::load(&config.tls)?,
            tokens,
            certificates: config.access.certificates.clone(),
        })
    }

    pub(super) fn token_roles(&self, token: &Fingerprint) -> Roles {
        self.tokens.get(token).copied().unwrap_or_default()
    }

    /// The roles that a connection has without a token, or `None` if its handshake would now be refused.
    ///
    /// `chain` is `None` where there was no handshake, and empty where one showed no certificate.
    pub(super) fn connection_roles(&self, chain: Option<&[CertificateDer]>) -> Option<Roles> {
        if !self.authenticates {
            return Some(Roles::ALL);
        }
        let (Some(tls), Some(chain)) = (&self.tls, chain) else { return Some(Roles::NONE) };
        let Some(names) = tls.client_names(chain) else {
            return (!tls.requires_client_certificate()).then_some(Roles::NONE);
        };
        let applies = |grant: &&CertificateGrant| grant.name == "*" || names.contains(&grant.name);
        let roles = self.certificates.iter().filter(applies).flat_map(|grant| &grant.roles).collect();
        if roles == Roles::NONE {
            tracing::info!(names = names.join(","), "a client certificate has no role in access.certificates");
        }
        Some(roles)
    }
}

/// One token a line, so that an old and a new one can overlap, each with its line's number. `#` starts a comment.
pub fn token_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = text.lines().flat_map(|line| line.split('\r')).map(str::trim);
    (1..).zip(lines).filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
}

fn read_tokens(file: &Path) -> Result<Vec<Fingerprint>, String> {
    let text = config::read_text(file)?;
    let tokens = token_lines(&text).map(|(number, token)| {
        if TOKEN_LENGTH.contains(&token.len()) && token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Ok(Fingerprint::of(token.as_bytes()));
        }
        Err(format!(
            "line {number} is not a token, which is {} to {} ASCII characters without spaces; \
             `openssl rand -hex 32` makes one",
            TOKEN_LENGTH.start(),
            TOKEN_LENGTH.end()
        ))
    });
    let tokens: Vec<_> = tokens.collect::<Result<_, _>>()?;
    // Not an error: a refused reload would leave the token that was just removed in force.
    if tokens.is_empty() {
        tracing::warn!(file = %file.display(), "a token file is empty");
    }
    Ok(tokens)
}
