//! Making connections: the address, TLS and the token.

use std::fmt::{self, Display};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::connection::{Connection, Socket};
use super::{Client, Error, Result};

/// Lets a wait with no time limit notice that the server's host has vanished.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(15)).with_interval(Duration::from_secs(5));

/// Settings for a [`Client`], from [`Client::builder`].
#[must_use]
pub struct ClientBuilder {
    connector: Connector,
    authorities: Option<Vec<u8>>,
    identity: Option<(Vec<u8>, Vec<u8>)>,
}

impl ClientBuilder {
    pub(super) fn new(address: String) -> Self {
        let connector = Connector { address, timeout: Duration::from_secs(30), token: None, tls: None };
        Self { connector, authorities: None, identity: None }
    }

    /// Presents this token on every connection.
    pub fn token(mut self, token: impl Into<String>) -> Self {
        self.connector.token = Some(token.into());
        self
    }

    /// Uses TLS, and trusts a server whose certificate names the host dialled and comes from one of these authorities.
    pub fn tls(mut self, authorities_pem: impl Into<Vec<u8>>) -> Self {
        self.authorities = Some(authorities_pem.into());
        self
    }

    /// Presents this certificate, for mutual TLS. It needs [`tls`](Self::tls) too.
    pub fn identity(mut self, certificate_pem: impl Into<Vec<u8>>, key_pem: impl Into<Vec<u8>>) -> Self {
        self.identity = Some((certificate_pem.into(), key_pem.into()));
        self
    }

    /// How long connecting may take, and how long the server may be silent while it owes a reply: 30 s unless set. It
    /// does not limit `poll`, nor a [`JobQuery`](super::JobQuery).
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.connector.timeout = timeout;
        self
    }

    /// Connects, and checks that the server accepts the credentials.
    pub async fn connect(mut self) -> Result<Client> {
        self.connector.tls = match (&self.authorities, &self.identity) {
            (Some(authorities), identity) => Some(Arc::new(tls_config(authorities, identity.as_ref())?).into()),
            (None, Some(_)) => return Err(Error::Tls("a client certificate needs the server's authority too".into())),
            (None, None) => None,
        };
        Client::open(self.connector).await
    }
}

impl fmt::Debug for ClientBuilder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("ClientBuilder").field("address", &self.connector.address).finish_non_exhaustive()
    }
}

fn tls_config(authorities: &[u8], identity: Option<&(Vec<u8>, Vec<u8>)>) -> Result<ClientConfig> {
    let mut roots = RootCertStore::empty();
    for authority in certificates(authorities, "the authority")? {
        roots.add(authority).map_err(unusable("the authority"))?;
    }
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds in seconds on any target")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .expect("ring supports the default versions")
        .with_root_certificates(roots);
    let Some((certificate, key)) = identity else { return Ok(config.with_no_client_auth()) };
    let key = PrivateKeyDer::from_pem_slice(without_mark(key)).map_err(unusable("the key"))?;
    config.with_client_auth_cert(certificates(certificate, "the certificate")?, key).map_err(unusable("the key"))
}

fn certificates(pem: &[u8], what: &str) -> Result<Vec<CertificateDer<'static>>> {
    let found: Vec<_> =
        CertificateDer::pem_slice_iter(without_mark(pem)).collect::<Result<_, _>>().map_err(unusable(what))?;
    if found.is_empty() { Err(unusable(what)("it holds no certificate in PEM form")) } else { Ok(found) }
}

/// A byte-order mark would hide the first `BEGIN` line.
fn without_mark(pem: &[u8]) -> &[u8] {
    pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem)
}

fn unusable<E: Display>(what: &str) -> impl Fn(E) -> Error {
    move |cause| Error::Tls(format!("{what} is unusable: {cause}"))
}

/// What kind of place an address names.
pub enum Address<'a> {
    Path,
    Host(&'a str),
}

impl Address<'_> {
    pub fn parse(address: &str) -> Option<Address<'_>> {
        if address.contains('/') {
            return (!address.contains("://")).then_some(Address::Path);
        }
        let (host, port) = address.rsplit_once(':')?;
        (!host.is_empty() && port.parse::<u16>().is_ok()).then_some(Address::Host(host))
    }
}

pub struct Connector {
    pub address: String,
    pub timeout: Duration,
    token: Option<String>,
    tls: Option<TlsConnector>,
}

impl Connector {
    pub async fn connect(&self) -> Result<Connection> {
        let greeted = tokio::time::timeout(self.timeout, self.greet()).await;
        greeted.unwrap_or_else(|_| Err(self.silence())).map_err(|error| match error {
            Error::Interrupted(why) => Error::Unreachable(format!("{}: {why}", self.address)),
            other => other,
        })
    }

    pub fn silence(&self) -> Error {
        Error::Interrupted(format!("no answer in {:?}", self.timeout))
    }

    /// Always makes a round trip, since under TLS 1.3 a client learns only then that its certificate was refused.
    async fn greet(&self) -> Result<Connection> {
        let mut connection = Connection::new(self.dial().await.map_err(Error::from_io)?);
        let reply = match &self.token {
            Some(token) => connection.call(&[b"auth", token.as_bytes()]).await,
            None => connection.call(&[b"ping"]).await,
        };
        match reply {
            Err(Error::Interrupted(why)) if self.tls.is_none() => Err(Error::Interrupted(why + "; does it need TLS?")),
            reply => reply?.accepted().map(|_| connection),
        }
    }

    async fn dial(&self) -> io::Result<Box<dyn Socket>> {
        let host = match Address::parse(&self.address) {
            #[cfg(unix)]
            Some(Address::Path) if self.tls.is_none() => {
                return Ok(Box::new(tokio::net::UnixStream::connect(&self.address).await?));
            }
            Some(Address::Host(host)) => host,
            _ => return Err(io::Error::other("an address has the form HOST:PORT")),
        };
        let socket = TcpStream::connect(&self.address).await?;
        socket.set_nodelay(true)?;
        SockRef::from(&socket).set_tcp_keepalive(&KEEPALIVE)?;
        let Some(tls) = &self.tls else { return Ok(Box::new(socket)) };
        let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned()).map_err(io::Error::other)?;
        Ok(Box::new(tls.connect(name, socket).await?))
    }
}
