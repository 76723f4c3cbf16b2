//! Servers that ask for credentials, and ways to reach them.

use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::thread;

use rustix::process::Signal;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::support::pki::{Authority, Identity};
use crate::support::{Connection, HttpResponse, Server, Setup, http, wait_until};

pub const ROLES: [&str; 4] = ["produce", "consume", "monitor", "admin"];

pub fn token(role: &str) -> String {
    format!("secret-{role}-0123456789")
}

/// Writes `ROLE.token` for each role, and gives the settings that name those files.
pub fn token_settings(setup: &Setup) -> String {
    let grant = |role| {
        fs::write(setup.dir().join(format!("{role}.token")), token(role) + "\n").unwrap();
        format!("[[access.tokens]]\nfile = '{role}.token'\nroles = ['{role}']\n")
    };
    ROLES.map(grant).concat()
}

/// Writes the files for mutual TLS, and gives settings in which a certificate named for a role has that role.
///
/// The text ends inside `[tls]`.
pub fn certificate_settings(setup: &Setup, authority: &Authority) -> String {
    authority.server().save(setup.dir(), "server");
    fs::write(setup.dir().join("ca.pem"), authority.pem()).unwrap();
    let grants = ROLES.map(|role| format!("[[access.certificates]]\nname = '{role}'\nroles = ['{role}']\n")).concat();
    grants + "[tls]\ncertificate = 'server.pem'\nkey = 'server.key'\nclient_ca = 'ca.pem'\n"
}

/// A setup whose connections are never closed for being slow to show a credential.
pub fn patient() -> Setup {
    Setup::new().set("access.auth_timeout", "10m")
}

pub fn with_tokens(setup: Setup) -> Setup {
    let settings = token_settings(&setup);
    setup.toml(settings)
}

pub fn with_certificates(setup: Setup, authority: &Authority) -> Setup {
    let settings = certificate_settings(&setup, authority);
    setup.toml(settings)
}

#[track_caller]
pub fn signed_in(addr: SocketAddr, role: &str) -> Connection {
    let mut client = Connection::tcp(addr);
    assert_eq!(client.ask(format!("auth {}", token(role))), "+OK");
    client
}

pub fn http_with_token(addr: SocketAddr, token: &str, request: &str) -> HttpResponse {
    http(addr, request, &[("Authorization", &format!("Bearer {token}"))], "")
}

/// Sends SIGHUP, and waits for the server to say what came of it.
pub fn reload(server: &Server) {
    let outcomes = || server.logs().matches(" reloaded").count();
    let before = outcomes();
    server.signal(Signal::HUP);
    wait_until("the reload ends", || outcomes() > before);
}

/// A plain port whose connections go on to `addr` over TLS, so that the plain test clients work through it.
///
/// A refused handshake shows as a connection that closes with nothing said.
pub fn tunnel(addr: SocketAddr, authority: &Authority, identity: Option<&Identity>) -> SocketAddr {
    let connector = TlsConnector::from(Arc::new(client_config(authority, identity)));
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let entrance = listener.local_addr().unwrap();
    listener.set_nonblocking(true).unwrap();
    let forward = async move {
        let listener = tokio::net::TcpListener::from_std(listener).unwrap();
        while let Ok((mut plain, _)) = listener.accept().await {
            let connector = connector.clone();
            tokio::spawn(async move {
                let socket = TcpStream::connect(addr).await?;
                socket.set_nodelay(true)?;
                let mut encrypted = connector.connect(addr.ip().into(), socket).await?;
                tokio::io::copy_bidirectional(&mut plain, &mut encrypted).await
            });
        }
    };
    thread::spawn(|| tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap().block_on(forward));
    entrance
}

pub fn client_config(authority: &Authority, identity: Option<&Identity>) -> ClientConfig {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(authority.pem().as_bytes()).unwrap()).unwrap();
    #[expect(deprecated, reason = "the provider that the server uses")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let builder = builder.with_root_certificates(roots);
    let Some(Identity { certificate, key }) = identity else { return builder.with_no_client_auth() };
    let chain = CertificateDer::pem_slice_iter(certificate.as_bytes()).map(Result::unwrap).collect();
    builder.with_client_auth_cert(chain, PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap()).unwrap()
}
