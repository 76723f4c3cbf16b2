//! Requests to a text port, and replies without their framing.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::Caller;
use super::step::arguments;
use crate::connection::Connection;
use crate::contender::Program;
use crate::dialect::{Dialect, array};
use crate::server::Server;

/// In line framing nothing marks the end of these verbs' replies, so a `ping` follows each.
const LISTINGS: [&str; 6] = ["queues", "topics", "subs", "bindings", "help", "info"];
/// beanstalkd's replies that end in the length of a body.
const ANNOUNCING: [&str; 3] = ["FOUND ", "RESERVED ", "OK "];

pub struct Text<'a> {
    server: &'a Server,
    connection: Connection,
}

impl<'a> Text<'a> {
    pub fn open(server: &'a Server) -> Result<Self> {
        let mut text = Self { server, connection: server.connect()? };
        if server.contender.program == Program::Nats {
            ensure!(text.connection.call(r#"CONNECT {"verbose":true}"#)? == "+OK", "NATS would not reply to requests");
        }
        Ok(text)
    }

    /// The items of the list that answers a RESP request.
    pub fn items(&mut self, request: &str) -> Result<Vec<String>> {
        self.connection.send(&self.encode(request))?;
        let count = self.connection.line()?.strip_prefix('*').context("the reply is no list")?.parse()?;
        (0..count).map(|_: usize| self.connection.reply()).collect()
    }

    fn is_unterminated(&self, request: &str) -> bool {
        let Server { contender, .. } = self.server;
        let has_listings = contender.dialect == Dialect::Line && contender.program != Program::Beanstalkd;
        has_listings && request.split(' ').next().is_some_and(|verb| LISTINGS.contains(&verb))
    }

    fn encode(&self, request: &str) -> Vec<u8> {
        match self.server.contender.dialect {
            Dialect::Resp | Dialect::Redis => array(&arguments(request)).into(),
            _ if self.is_unterminated(request) => format!("{request}\r\nping\r\n").into(),
            _ => format!("{request}\r\n").replace('␣', " ").into(),
        }
    }

    fn read_lines(&mut self, out: &mut Vec<u8>) -> Result<()> {
        self.read_value(out)?;
        while let line = self.connection.line()?
            && line != "+PONG"
        {
            out.push(b' ');
            out.extend(line.as_bytes());
        }
        Ok(())
    }

    /// The items of a list are set apart by spaces.
    fn read_value(&mut self, out: &mut Vec<u8>) -> Result<()> {
        let line = self.connection.line()?;
        ensure!(!line.starts_with('-'), "the server said {line}");
        if let Some(count) = line.strip_prefix('*') {
            for index in 0..count.parse::<usize>()? {
                out.extend((index > 0).then_some(b' '));
                self.read_value(out)?;
            }
        } else if let Some(length) = line.strip_prefix('$') {
            self.connection.read_body(length.parse()?, out)?;
        } else if ANNOUNCING.iter().any(|word| line.starts_with(word)) {
            out.extend(line.bytes().chain(*b" "));
            self.connection.read_body(line.rsplit(' ').next().unwrap_or_default().parse()?, out)?;
        } else {
            out.extend(line.strip_prefix("+OK ").unwrap_or(line.trim_start_matches(['+', ':'])).bytes());
        }
        Ok(())
    }
}

impl Caller for Text<'_> {
    fn call(&mut self, requests: &[String]) -> Result<(Vec<Vec<u8>>, Duration)> {
        let pipeline: Vec<u8> = requests.iter().map(|request| self.encode(request)).collect::<Vec<_>>().concat();
        let read = if self.is_unterminated(&requests[0]) { Self::read_lines } else { Self::read_value };
        let mut replies = vec![Vec::new(); requests.len()];
        let started = Instant::now();
        self.connection.send(&pipeline)?;
        replies.iter_mut().try_for_each(|reply| read(self, reply)).with_context(|| format!("{:.60}", requests[0]))?;
        if requests[0] == "quit" {
            *self = Self::open(self.server)?;
        }
        Ok((replies, started.elapsed()))
    }
}
