//! The flags that say which server to use, and with what credentials.

use std::path::{Path, PathBuf};
use std::{env, fs};

use clap::Args;

use super::Stop;
use super::input::decode;
use crate::Client;
use crate::access::token_lines;
use crate::client::Address;

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub struct Target {
    /// The server's address, or the path of its Unix socket
    #[arg(long, global = true, env = "RINGPOST_SERVER", value_name = "HOST:PORT", default_value = "127.0.0.1:8388")]
    server: String,
    /// A file holding the token; RINGPOST_TOKEN may hold the token itself
    #[arg(long, global = true, env = "RINGPOST_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Use TLS, and trust the authorities in this PEM file
    #[arg(long, global = true, env = "RINGPOST_CA", value_name = "FILE")]
    ca: Option<PathBuf>,
    /// A client certificate, for mutual TLS
    #[arg(long, global = true, env = "RINGPOST_CERT", value_name = "FILE")]
    cert: Option<PathBuf>,
    /// That certificate's key
    #[arg(long, global = true, env = "RINGPOST_KEY", value_name = "FILE")]
    key: Option<PathBuf>,
}

impl Target {
    pub async fn connect(&self) -> Result<Client, Stop> {
        self.check_address()?;
        let mut builder = Client::builder(&self.server);
        let token = self.token_file.as_deref().map(read).transpose()?.or_else(|| env::var("RINGPOST_TOKEN").ok());
        // The server's own file will do: while a token is being rotated, the new one is its last.
        if let Some((_, token)) = token.as_deref().and_then(|text| token_lines(text).last()) {
            builder = builder.token(token);
        }
        if let Some(ca) = &self.ca {
            builder = builder.tls(read(ca)?);
        }
        match (&self.cert, &self.key) {
            (Some(cert), Some(key)) => builder = builder.identity(read(cert)?, read(key)?),
            (None, None) => {}
            _ => return Err(Stop::usage("--cert and --key go together")),
        }
        Ok(builder.connect().await?)
    }

    /// A malformed address must not pass for a server that is down, which a script would wait for.
    fn check_address(&self) -> Result<(), Stop> {
        let address = &self.server;
        match Address::parse(address) {
            Some(Address::Path) if self.ca.is_some() => {
                Err(Stop::usage("a Unix socket has no TLS; leave out --ca, or give --server as HOST:PORT"))
            }
            Some(_) => Ok(()),
            None => Err(Stop::usage(format!(
                "--server must be HOST:PORT, or a socket's path with a / in it, not '{address}'"
            ))),
        }
    }
}

fn read(path: &Path) -> Result<String, Stop> {
    let text = fs::read(path).map_err(Stop::failed).and_then(|bytes| decode(&bytes).map(String::from));
    text.map_err(|stop| stop.explained(|why| format!("{}: {why}", path.display())))
}
