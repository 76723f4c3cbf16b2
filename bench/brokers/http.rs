//! Just enough HTTP/1.1 for a light client: requests as bytes, and responses decoded as they arrive.

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use httparse::Status;
use serde_json::Value;

use crate::connection::Connection;
use crate::dialect::excerpt;
use crate::server::Server;

/// `route` is a method and a target, such as `GET /health`.
pub fn request(server: &Server, route: &str, json: &str) -> Bytes {
    Bytes::from(head(server.http_port, route, json.len()) + json)
}

pub fn head(port: u16, route: &str, body_bytes: usize) -> String {
    let content = format!("Content-Type: application/json\r\nContent-Length: {body_bytes}");
    format!("{route} HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\n{content}\r\n\r\n")
}

/// Makes one call, which must succeed, and returns the body.
pub fn call(connection: &mut Connection, request: &[u8]) -> Result<Vec<u8>> {
    connection.send(request)?;
    let mut response = Response::default();
    connection.read_until(|received| response.extend(std::mem::take(received)))?;
    response.check_success()?;
    Ok(response.body)
}

/// Makes one call on a new connection, and reads the body as JSON.
pub fn call_json(server: &Server, route: &str, json: &str) -> Result<Value> {
    Ok(serde_json::from_slice(&call(&mut server.connect_http()?, &request(server, route, json))?)?)
}

#[derive(Default)]
pub struct Response {
    pub status: u16,
    /// The reader of an endless response drains this as it goes.
    pub body: Vec<u8>,
    undecoded: Vec<u8>,
    next: Part,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Part {
    #[default]
    Head,
    Body(usize),
    Chunk,
}

impl Response {
    /// Returns true when the response is whole. The next call then begins another.
    pub fn extend(&mut self, received: &[u8]) -> Result<bool> {
        self.undecoded.extend_from_slice(received);
        if self.next == Part::Head {
            self.decode_head()?;
        }
        let is_whole = match self.next {
            Part::Head => false,
            Part::Body(length) if self.undecoded.len() < length => false,
            Part::Body(length) => {
                ensure!(self.undecoded.len() == length, "bytes follow a response");
                std::mem::swap(&mut self.body, &mut self.undecoded);
                true
            }
            Part::Chunk => self.decode_chunks()?,
        };
        if is_whole {
            self.next = Part::Head;
        }
        Ok(is_whole)
    }

    pub fn check_success(&self) -> Result<()> {
        ensure!((200..300).contains(&self.status), "status {}: {}", self.status, excerpt(&self.body));
        Ok(())
    }

    pub fn is_midway(&self) -> bool {
        self.next != Part::Head || !self.undecoded.is_empty()
    }

    fn decode_head(&mut self) -> Result<()> {
        let mut headers = [httparse::EMPTY_HEADER; 24];
        let mut head = httparse::Response::new(&mut headers);
        let Status::Complete(head_bytes) = head.parse(&self.undecoded)? else { return Ok(()) };
        let header = |name| head.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name));
        self.next = match header("content-length") {
            Some(length) => Part::Body(str::from_utf8(length.value)?.parse()?),
            None if header("transfer-encoding").is_some() => Part::Chunk,
            None => Part::Body(0),
        };
        self.status = head.code.context("a response has no status")?;
        self.undecoded.drain(..head_bytes);
        self.body.clear();
        Ok(())
    }

    fn decode_chunks(&mut self) -> Result<bool> {
        let (mut rest, mut is_last) = (&self.undecoded[..], false);
        while let Status::Complete((start, length)) =
            httparse::parse_chunk_size(rest).map_err(|error| anyhow!(error))?
        {
            let end = start + length as usize;
            let Some(after) = rest.get(end + "\r\n".len()..) else { break };
            self.body.extend_from_slice(&rest[start..end]);
            (rest, is_last) = (after, length == 0);
        }
        self.undecoded.drain(..self.undecoded.len() - rest.len());
        Ok(is_last)
    }
}
