//! A worker over HTTP, made like the official ones: a take stream, and a second connection that acknowledges in bulk
//! whatever has come since its last request. A job counts once its acknowledgement has been accepted.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;

use super::{Client, Load, Tally};
use crate::dialect::excerpt;
use crate::http::{self, Response};
use crate::job;
use crate::server::Server;

/// The jobs that have been taken, and that no acknowledgement has yet been sent for.
#[derive(Default)]
struct Taken {
    /// Each id is quoted and followed by a comma.
    ids: Vec<u8>,
    count: usize,
}

/// `queues` is a list with commas.
pub fn add_to(load: &mut Load, server: &Server, queues: &str, prefetch: usize) -> Result<()> {
    let taken = Rc::new(RefCell::new(Taken::default()));
    let opening = Some(http::request(server, &format!("GET /jobs/take?queue={queues}&prefetch={prefetch}"), ""));
    load.add(server.connect_http()?, TakeStream { opening, taken: taken.clone(), response: Response::default() })?;
    let acknowledger = Acknowledger { port: server.http_port, taken, outstanding: None, response: Response::default() };
    load.add(server.connect_http()?, acknowledger)
}

struct TakeStream {
    opening: Option<Bytes>,
    taken: Rc<RefCell<Taken>>,
    response: Response,
}

impl Client for TakeStream {
    fn next_request(&mut self) -> Option<Bytes> {
        self.opening.take()
    }

    fn receive(&mut self, received: &[u8], _: &mut Tally) -> Result<()> {
        ensure!(!self.response.extend(received)?, "the take stream ended: {}", excerpt(&self.response.body));
        let whole_lines = memchr::memrchr(b'\n', &self.response.body).map_or(0, |last| last + 1);
        let mut taken = self.taken.borrow_mut();
        for id in job::ids(&self.response.body[..whole_lines]) {
            [b"\"", id, b"\","].iter().for_each(|part| taken.ids.extend_from_slice(part));
            taken.count += 1;
        }
        self.response.body.drain(..whole_lines);
        Ok(())
    }

    fn is_midway(&self) -> bool {
        self.response.is_midway()
    }
}

struct Acknowledger {
    port: u16,
    taken: Rc<RefCell<Taken>>,
    outstanding: Option<(usize, Instant)>,
    response: Response,
}

impl Client for Acknowledger {
    fn next_request(&mut self) -> Option<Bytes> {
        if self.outstanding.is_some() {
            return None;
        }
        let Taken { ids, count } = self.taken.take();
        let json = [b"{\"ids\":[", ids.strip_suffix(b",")?, b"]}"].concat();
        self.outstanding = Some((count, Instant::now()));
        Some([http::head(self.port, "POST /jobs/success", json.len()).into_bytes(), json].concat().into())
    }

    fn receive(&mut self, received: &[u8], tally: &mut Tally) -> Result<()> {
        if self.response.extend(received)? {
            let (jobs, sent_at) = self.outstanding.take().context("an unasked response")?;
            tally.record(jobs, sent_at);
            // A job that was delivered twice fails here, as it is no longer in flight the second time.
            self.response.check_success()?;
        }
        Ok(())
    }

    fn is_midway(&self) -> bool {
        self.response.is_midway()
    }
}
