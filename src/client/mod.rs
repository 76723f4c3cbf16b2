//! An async client for a Ringpost server, on tokio: queues, topics, jobs, workers and cron.
//!
//! ```text
//! queues, subscriber, jobs/, cron, worker/   what users call
//! pipeline                                   the connection that all tasks share
//! connector, connection, resp                dialling, TLS and tokens; one socket; the wire format
//! ```

mod backoff;
mod backup;
mod connection;
mod connector;
mod cron;
mod error;
mod jobs;
mod millis;
mod pipeline;
mod queues;
mod resp;
#[cfg(feature = "cli")]
mod strict;
mod subscriber;
mod worker;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::de::DeserializeOwned;

#[cfg(feature = "cli")]
pub(crate) use self::backoff::pause_after;
pub use self::backup::Backup;
use self::connection::Connection;
#[cfg(feature = "cli")]
pub(crate) use self::connector::Address;
pub use self::connector::ClientBuilder;
use self::connector::Connector;
pub use self::cron::{Cron, CronEntry, Entry, EntryState, Schedule, ScheduleState};
pub use self::error::{Error, Result};
pub use self::jobs::{
    Backoff, Batch, Consumer, Enqueued, ErrorRecord, Failure, Job, JobQuery, JobSnapshot, NewJob, Patch, QueueStats,
    Retention, Status, UniqueWhile,
};
use self::pipeline::Pipeline;
pub use self::pipeline::Sent;
use self::resp::{Reply, command};
#[cfg(feature = "cli")]
pub(crate) use self::strict::StrictSender;
pub use self::subscriber::{Event, Message, Subscriber, Topics};
pub use self::worker::{Handler, Router, Worker, WorkerHandle};

const SPARE_CONNECTIONS_MAX: usize = 32;

/// A handle to one server. Clone it freely: the clones share a connection, and whatever their tasks ask at about the
/// same time goes out in one write.
///
/// A lost connection is made again at the next call. The calls that were under way fail with [`Error::Interrupted`],
/// and are never repeated for you.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = ringpost::Server::start(ringpost::config::Config::ephemeral())?;
/// # let address = server.addr();
/// let client = ringpost::Client::connect(address).await?;
/// client.send("greetings", "hello").await?;
/// assert_eq!(client.recv("greetings").await?, Some(b"hello".to_vec()));
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    connector: Arc<Connector>,
    pipeline: Pipeline,
    /// Idle connections, kept for the calls that need one to themselves.
    spare: Mutex<Vec<Connection>>,
}

impl Client {
    /// Connects to `HOST:PORT`, or to the path of a Unix socket, with no token or TLS.
    pub async fn connect(address: impl ToString) -> Result<Self> {
        Self::builder(address).connect().await
    }

    /// Prepares a connection that needs a token, TLS or another timeout.
    pub fn builder(address: impl ToString) -> ClientBuilder {
        ClientBuilder::new(address.to_string())
    }

    async fn open(connector: Connector) -> Result<Self> {
        let connector = Arc::new(connector);
        let pipeline = Pipeline::start(Arc::clone(&connector), connector.connect().await?);
        Ok(Self(Arc::new(Shared { connector, pipeline, spare: Mutex::default() })))
    }

    /// Makes a round trip to the server.
    pub async fn ping(&self) -> Result<()> {
        self.call(&[b"ping"]).await.map(drop)
    }

    /// The server's version, counters and latencies, by name.
    pub async fn info(&self) -> Result<BTreeMap<String, String>> {
        let text = self.call(&[b"info"]).await?.into_text()?;
        let fields = text.lines().filter_map(|line| line.split_once(':')).filter(|(name, _)| *name != "end");
        Ok(fields.map(|(name, value)| (name.into(), value.into())).collect())
    }

    /// Queues a command on the shared connection, and says how to read its reply.
    fn start<T>(&self, words: &[&[u8]], read: fn(Result<Reply>) -> Result<T>) -> Sent<T> {
        self.0.pipeline.call(command(words), read)
    }

    fn call(&self, words: &[&[u8]]) -> Sent<Reply> {
        self.start(words, |reply| reply)
    }

    async fn call_for<T: DeserializeOwned>(&self, words: &[&[u8]]) -> Result<T> {
        self.call(words).await?.into_json()
    }

    /// Runs a command that may take long on a connection of its own, with no timeout.
    async fn call_alone(&self, words: &[&[u8]]) -> Result<Reply> {
        let mut connection = loop {
            let Some(mut spare) = self.spare().pop() else { break self.0.connector.connect().await? };
            if spare.is_open().await {
                break spare;
            }
        };
        let reply = connection.call(words).await?;
        let mut spare = self.spare();
        if spare.len() < SPARE_CONNECTIONS_MAX {
            spare.push(connection);
        }
        reply.accepted()
    }

    fn spare(&self) -> MutexGuard<'_, Vec<Connection>> {
        self.0.spare.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Client").field(&self.0.connector.address).finish()
    }
}

#[cfg(doctest)]
#[doc = include_str!("../../docs/library.md")]
struct Manual;
