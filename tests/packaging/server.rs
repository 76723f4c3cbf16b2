//! A program that uses only the `server` feature.

use std::io::{BufRead, BufReader, Write};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let server = ringpost::Server::start(ringpost::config::Config::ephemeral())?;
    let mut socket = std::net::TcpStream::connect(server.addr())?;
    socket.write_all(b"enqueue {\"queue\":\"q\",\"type\":\"t\",\"payload\":1}\njob count filter=.%3D%3D1\n")?;
    assert_eq!(BufReader::new(socket).lines().nth(3).unwrap()?, r#"{"count":1}"#);
    Ok(server.stop()?)
}
