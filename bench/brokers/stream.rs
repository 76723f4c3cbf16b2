//! A socket on loopback, with or without TLS.

use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::cipher_suite::TLS13_AES_128_GCM_SHA256;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

pub const CERTIFICATE_FILE: &str = "certificate.pem";
pub const KEY_FILE: &str = "key.pem";

pub trait Stream: Read + Write + Send {
    fn socket(&self) -> &TcpStream;

    /// Whether a read can leave input behind that polling the socket would not show.
    fn holds_input(&self) -> bool;
}

impl Stream for TcpStream {
    fn socket(&self) -> &TcpStream {
        self
    }

    fn holds_input(&self) -> bool {
        false
    }
}

impl Stream for StreamOwned<ClientConnection, TcpStream> {
    fn socket(&self) -> &TcpStream {
        &self.sock
    }

    fn holds_input(&self) -> bool {
        !self.conn.wants_read()
    }
}

pub fn connect(port: u16, tls: Option<&Arc<ClientConfig>>) -> Result<Box<dyn Stream>> {
    let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(crate::wait::LIMIT))?;
    socket.set_write_timeout(Some(crate::wait::LIMIT))?;
    let Some(config) = tls else { return Ok(Box::new(socket)) };
    let mut session = ClientConnection::new(config.clone(), "localhost".try_into()?)?;
    session.complete_io(&mut socket)?;
    Ok(Box::new(StreamOwned::new(session, socket)))
}

/// Writes a new certificate and its key. The client trusts it, and offers one cipher, so that all servers use the same.
pub fn certify(folder: &Path) -> Result<Arc<ClientConfig>> {
    let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
    fs::write(folder.join(CERTIFICATE_FILE), identity.cert.pem())?;
    fs::write(folder.join(KEY_FILE), identity.signing_key.serialize_pem())?;
    let mut roots = RootCertStore::empty();
    roots.add(identity.cert.der().clone())?;
    #[expect(deprecated, reason = "the server uses ring too")]
    let provider =
        CryptoProvider { cipher_suites: vec![TLS13_AES_128_GCM_SHA256], ..rustls::crypto::ring::default_provider() };
    let builder =
        ClientConfig::builder_with_provider(provider.into()).with_protocol_versions(&[&rustls::version::TLS13])?;
    Ok(builder.with_root_certificates(roots).with_no_client_auth().into())
}
