//! A client that enqueues jobs over HTTP, one request at a time.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use memchr::memmem;

use super::{Client, Load, Tally};
use crate::dialect::excerpt;
use crate::http::{self, Response};
use crate::job;
use crate::sample::Sample;
use crate::server::Server;

pub const BULK_JOBS: usize = 500;
pub const BULK_CONNECTIONS: usize = 4;

#[derive(Clone)]
pub struct Enqueue {
    pub request: Bytes,
    pub jobs: usize,
    /// Some text, and how often the response must hold it.
    pub proof: (&'static str, usize),
}

impl Enqueue {
    const CREATED: &str = "\"duplicate\":false";

    pub fn single(server: &Server, job: &str) -> Self {
        Self { request: http::request(server, "POST /jobs", job), jobs: 1, proof: (Self::CREATED, 1) }
    }

    pub fn bulk(server: &Server, job: impl Fn(usize) -> String) -> Self {
        let json = format!(r#"{{"jobs":{}}}"#, job::array((0..BULK_JOBS).map(job)));
        Self {
            request: http::request(server, "POST /jobs/bulk", &json),
            jobs: BULK_JOBS,
            proof: (Self::CREATED, BULK_JOBS),
        }
    }

    /// A bulk request of ordinary jobs for one queue.
    pub fn plain(server: &Server, queue: usize, payload_bytes: usize, more_fields: &str) -> Self {
        let queue = job::queue(server, queue);
        Self::bulk(server, |number| job::encode(&queue, &job::payload(number, payload_bytes), more_fields))
    }
}

/// Adds a connection for each series of requests.
pub fn add_to<S>(load: &mut Load, server: &Server, series: impl IntoIterator<Item = S>) -> Result<()>
where
    S: Iterator<Item = Enqueue> + 'static,
{
    series.into_iter().try_for_each(|requests| {
        let producer = Producer { requests: Box::new(requests), outstanding: None, response: Response::default() };
        load.add(server.connect_http()?, producer)
    })
}

pub fn load<S>(server: &Server, series: impl IntoIterator<Item = S>) -> Result<Load>
where
    S: Iterator<Item = Enqueue> + 'static,
{
    let mut load = Load::new()?;
    add_to(&mut load, server, series)?;
    Ok(load)
}

/// Enqueues `jobs`, shared evenly among four queues.
pub fn fill(server: &Server, jobs: usize, payload_bytes: usize, more_fields: &str) -> Result<Sample> {
    assert!(jobs.is_multiple_of(BULK_CONNECTIONS * BULK_JOBS));
    let requests_each = jobs / BULK_CONNECTIONS / BULK_JOBS;
    let series = |queue| std::iter::repeat_n(Enqueue::plain(server, queue, payload_bytes, more_fields), requests_each);
    load(server, (0..BULK_CONNECTIONS).map(series))?.complete(server, jobs)
}

struct Producer {
    requests: Box<dyn Iterator<Item = Enqueue>>,
    outstanding: Option<(Enqueue, Instant)>,
    response: Response,
}

impl Client for Producer {
    fn next_request(&mut self) -> Option<Bytes> {
        if self.outstanding.is_some() {
            return None;
        }
        let (enqueue, _) = self.outstanding.insert((self.requests.next()?, Instant::now()));
        Some(enqueue.request.clone())
    }

    fn receive(&mut self, received: &[u8], tally: &mut Tally) -> Result<()> {
        if self.response.extend(received)? {
            let (Enqueue { jobs, proof: (text, wanted), .. }, sent_at) =
                self.outstanding.take().context("an unasked response")?;
            tally.record(jobs, sent_at);
            self.response.check_success()?;
            let found = memmem::find_iter(&self.response.body, text).count();
            ensure!(found == wanted, "{found} of {text}, not {wanted}, in {}", excerpt(&self.response.body));
        }
        Ok(())
    }

    fn is_midway(&self) -> bool {
        self.response.is_midway()
    }
}
