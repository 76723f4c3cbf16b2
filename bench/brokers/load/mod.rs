//! The load generator: one thread and one epoll set, kept cheap because it shares its CPUs with the server.

pub mod fanout;
pub mod job_cycle;
pub mod probe;
pub mod producer;
pub mod script;
pub mod worker;

use std::io::{ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use bytes::{Buf, Bytes};
use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::net::sockopt::set_tcp_quickack;

use crate::connection::Connection;
use crate::sample::{Latencies, Sample, Stopwatch};
use crate::server::Server;
use crate::stream::Stream;

const READ_BYTES: usize = 256 * 1024;
const SILENCE_LIMIT: Duration = Duration::from_secs(20);
const WAIT: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };

/// One connection's side of a conversation, with no socket in it.
pub trait Client {
    /// What to write next, if anything is due. Asked whenever the last request has been written.
    fn next_request(&mut self) -> Option<Bytes>;

    /// Checks some input, and counts the operations that it completes.
    fn receive(&mut self, received: &[u8], tally: &mut Tally) -> Result<()>;

    /// Whether part of a reply has come, and the rest has not.
    fn is_midway(&self) -> bool;
}

#[derive(Default)]
pub struct Tally {
    pub operations: usize,
    pub latencies: Latencies,
}

impl Tally {
    /// Counts the operations of a request that has just been answered.
    fn record(&mut self, operations: usize, sent_at: Instant) {
        self.operations += operations;
        self.latencies.record(sent_at.elapsed());
    }
}

pub struct Load {
    epoll: OwnedFd,
    links: Vec<Link>,
    buffer: Vec<u8>,
}

impl Load {
    pub fn new() -> Result<Self> {
        Ok(Self { epoll: epoll::create(CreateFlags::CLOEXEC)?, links: Vec::new(), buffer: vec![0; READ_BYTES] })
    }

    pub fn add(&mut self, connection: Connection, client: impl Client + 'static) -> Result<()> {
        let stream = connection.into_stream();
        let key = EventData::new_u64(self.links.len() as u64);
        stream.socket().set_nonblocking(true)?;
        epoll::add(&self.epoll, stream.socket(), key, EventFlags::IN)?;
        self.links.push(Link { stream, key, client: Box::new(client), unwritten: Bytes::new(), is_blocked: false });
        Ok(())
    }

    /// The rate over `duration`, after warming up for a quarter as long.
    pub fn steady_rate(&mut self, server: &Server, duration: Duration) -> Result<Sample> {
        self.run(|_, elapsed| elapsed >= duration / 4)?;
        self.rate_until(server, |tally, elapsed| elapsed >= duration && tally.operations > 0)
    }

    /// The rate of a fixed amount of work.
    pub fn complete(&mut self, server: &Server, operations: usize) -> Result<Sample> {
        self.rate_until(server, |tally, _| tally.operations >= operations)
    }

    pub fn rate_until(&mut self, server: &Server, is_over: impl Fn(&Tally, Duration) -> bool) -> Result<Sample> {
        let stopwatch = Stopwatch::start(server)?;
        let tally = self.run(is_over)?;
        Ok(stopwatch.rate(server, tally.operations)?.with_latencies(&tally.latencies))
    }

    pub fn run(&mut self, is_over: impl Fn(&Tally, Duration) -> bool) -> Result<Tally> {
        let mut tally = Tally::default();
        let mut events = Vec::with_capacity(self.links.len());
        let started = Instant::now();
        let mut last_event = started;
        while !is_over(&tally, started.elapsed()) {
            // One client's input can make another's request due, as a delivery does for a publisher.
            for link in self.links.iter_mut().filter(|link| !link.is_blocked) {
                link.write(&self.epoll)?;
            }
            rustix::io::retry_on_intr(|| epoll::wait(&self.epoll, spare_capacity(&mut events), Some(&WAIT)))?;
            if !events.is_empty() {
                last_event = Instant::now();
            }
            ensure!(
                last_event.elapsed() < SILENCE_LIMIT,
                "the server fell silent after {} operations",
                tally.operations
            );
            for event in events.drain(..) {
                let link = &mut self.links[event.data.u64() as usize];
                if { event.flags } != EventFlags::OUT {
                    link.read(&mut self.buffer, &mut tally)?;
                }
                link.write(&self.epoll)?;
            }
        }
        Ok(tally)
    }
}

struct Link {
    stream: Box<dyn Stream>,
    key: EventData,
    client: Box<dyn Client>,
    unwritten: Bytes,
    is_blocked: bool,
}

impl Link {
    fn read(&mut self, buffer: &mut [u8], tally: &mut Tally) -> Result<()> {
        loop {
            match self.stream.read(buffer) {
                Ok(0) => bail!("the server closed a connection"),
                Ok(length) => self.client.receive(&buffer[..length], tally)?,
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(error.into()),
            }
            if !self.stream.holds_input() {
                break;
            }
        }
        // A server that leaves Nagle's algorithm on would otherwise wait 40 ms for our delayed acknowledgement.
        if self.client.is_midway() {
            set_tcp_quickack(self.stream.socket(), true)?;
        }
        Ok(())
    }

    fn write(&mut self, epoll: &OwnedFd) -> Result<()> {
        let is_blocked = match self.write_all_due() {
            Ok(()) => false,
            Err(error) if error.kind() == ErrorKind::WouldBlock => true,
            Err(error) => return Err(error.into()),
        };
        if is_blocked != self.is_blocked {
            let interest = if is_blocked { EventFlags::IN | EventFlags::OUT } else { EventFlags::IN };
            epoll::modify(epoll, self.stream.socket(), self.key, interest)?;
            self.is_blocked = is_blocked;
        }
        Ok(())
    }

    fn write_all_due(&mut self) -> std::io::Result<()> {
        loop {
            while !self.unwritten.is_empty() {
                let written = self.stream.write(&self.unwritten)?;
                self.unwritten.advance(written);
            }
            match self.client.next_request() {
                Some(request) => self.unwritten = request,
                None => return self.stream.flush(),
            }
        }
    }
}
