//! A blocking connection on loopback, for setting a scenario up and checking what it left.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};

use anyhow::{Result, ensure};

use crate::dialect::{Exchange, Matcher};
use crate::stream::{self, Stream};

pub struct Connection {
    stream: BufReader<Box<dyn Stream>>,
}

impl Connection {
    pub fn open(port: u16) -> Result<Self> {
        stream::connect(port, None).map(Self::over)
    }

    pub fn over(stream: Box<dyn Stream>) -> Self {
        Self { stream: BufReader::new(stream) }
    }

    pub fn send(&mut self, bytes: &[u8]) -> Result<()> {
        self.stream.get_mut().write_all(bytes)?;
        Ok(self.stream.get_mut().flush()?)
    }

    /// The next line, without its ending.
    pub fn line(&mut self) -> Result<String> {
        let mut line = String::new();
        self.stream.read_line(&mut line)?;
        ensure!(line.ends_with("\r\n"), closed());
        line.truncate(line.len() - 2);
        Ok(line)
    }

    /// The next reply: a line, or the contents of a bulk string.
    pub fn reply(&mut self) -> Result<String> {
        let line = self.line()?;
        let Some(length) = line.strip_prefix('$') else { return Ok(line) };
        let mut contents = Vec::new();
        self.read_body(length.parse()?, &mut contents)?;
        Ok(String::from_utf8(contents)?)
    }

    /// Adds so many bytes to `out`, and skips the line ending after them.
    pub fn read_body(&mut self, length: usize, out: &mut Vec<u8>) -> Result<()> {
        let start = out.len();
        out.resize(start + length, 0);
        self.stream.read_exact(&mut out[start..])?;
        self.line().map(drop)
    }

    pub fn call(&mut self, line: &str) -> Result<String> {
        self.send(format!("{line}\r\n").as_bytes())?;
        self.reply()
    }

    /// Sends the request, and fails unless exactly the expected reply comes back.
    pub fn exchange(&mut self, exchange: &Exchange) -> Result<()> {
        self.send(&exchange.request)?;
        let mut matcher = Matcher::default();
        self.read_until(|received| matcher.advance(&exchange.reply, received))
    }

    /// Offers input to `take`, which moves the slice past what it uses, until it returns true.
    pub fn read_until(&mut self, mut take: impl FnMut(&mut &[u8]) -> Result<bool>) -> Result<()> {
        loop {
            let mut received = self.stream.fill_buf()?;
            let offered = received.len();
            ensure!(offered > 0, closed());
            let is_complete = take(&mut received)?;
            let used = offered - received.len();
            self.stream.consume(used);
            if is_complete {
                return Ok(());
            }
        }
    }

    pub fn into_stream(self) -> Box<dyn Stream> {
        self.stream.into_inner()
    }
}

fn closed() -> std::io::Error {
    std::io::Error::new(ErrorKind::UnexpectedEof, "the server closed the connection")
}
