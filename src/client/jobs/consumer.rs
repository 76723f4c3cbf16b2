//! Taking jobs by hand, on a connection that holds their leases.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Job, list_of};
use crate::client::connection::Connection;
use crate::client::connector::Connector;
use crate::client::millis::Millis;
use crate::client::resp::{Reply, command, expected};
use crate::client::{Client, Error, Result};

/// Takes jobs for a program that settles them itself, with [`Client::ack`] and [`Client::fail`]. Most programs want a
/// [`Worker`](crate::Worker) instead.
///
/// It has a connection of its own. When that is lost, or the consumer is dropped, the jobs that it took and that are
/// not yet settled return to their queues.
pub struct Consumer {
    connector: Arc<Connector>,
    queues: String,
    connection: Option<Connection>,
    /// Set while a `take` is unanswered: when it was sent, and how long its answer may take.
    asked: Option<(Instant, Duration)>,
}

impl Client {
    /// A consumer of these job queues, or of all if none is named. It connects at its first take.
    pub fn consumer(&self, queues: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Consumer> {
        let queues = Some(list_of(queues)?).filter(|list| !list.is_empty()).unwrap_or_else(|| "*".into());
        Ok(Consumer { connector: Arc::clone(&self.0.connector), queues, connection: None, asked: None })
    }
}

impl Consumer {
    /// Leases up to `count` jobs, as soon as there is one. After `wait` without any, it returns none.
    ///
    /// If this is cancelled, the next call returns the answer that was on its way.
    pub async fn take(&mut self, count: usize, wait: Duration) -> Result<Vec<Job>> {
        match self.exchange(count, wait).await {
            Ok(Reply::Empty) => Ok(Vec::new()),
            Ok(reply) => reply.accepted()?.into_json(),
            Err(error) => {
                self.release();
                Err(error)
            }
        }
    }

    async fn exchange(&mut self, count: usize, wait: Duration) -> Result<Reply> {
        if self.asked.is_none() {
            // Held outside `self` until the whole command is written, so that a cancelled write cannot leave half of one.
            let mut connection = match self.connection.take() {
                Some(connection) => connection,
                None => self.connector.connect().await?,
            };
            let (count, wait_ms) = (count.to_string(), wait.to_millis().to_string());
            let take = command(&[b"take", self.queues.as_bytes(), count.as_bytes(), wait_ms.as_bytes()]);
            tokio::task::coop::unconstrained(connection.writer.write(&take)).await?;
            self.connection = Some(connection);
            self.asked = Some((Instant::now(), wait.saturating_add(self.connector.timeout)));
        }
        let (Some(connection), Some((since, allowed))) = (&mut self.connection, self.asked) else {
            unreachable!("an unanswered take has a connection")
        };
        let reply = tokio::time::timeout(allowed.saturating_sub(since.elapsed()), connection.reader.next()).await;
        self.asked = None;
        reply.map_err(|_| self.connector.silence())?
    }

    /// Waits, without taking, until the connection and so the leases are lost.
    pub(in crate::client) async fn lost(&mut self) -> Error {
        let Some(connection) = &mut self.connection else { return std::future::pending().await };
        let error =
            connection.reader.next().await.and_then(Reply::accepted).err().unwrap_or_else(|| expected("nothing"));
        self.release();
        error
    }

    pub(in crate::client) fn is_connected(&self) -> bool {
        self.connection.is_some()
    }

    pub(in crate::client) fn is_taking(&self) -> bool {
        self.asked.is_some()
    }

    /// Gives back every job that is not settled.
    pub(in crate::client) fn release(&mut self) {
        (self.connection, self.asked) = (None, None);
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Consumer").field("queues", &self.queues).finish_non_exhaustive()
    }
}
