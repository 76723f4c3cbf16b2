//! Plain queues, publishing, and the bindings between them.

use std::time::Duration;

use super::millis::Millis;
use super::resp::{Reply, expected};
use super::{Client, Error, Result, Sent};

/// Queues.
impl Client {
    /// Adds a message to the end of a queue, which is created if need be.
    pub fn send(&self, queue: &str, body: impl AsRef<[u8]>) -> Sent<()> {
        self.start(&[b"send", queue.as_bytes(), body.as_ref()], |reply| reply.map(drop))
    }

    /// Removes the oldest message. `None` means that the queue is empty or does not exist.
    pub async fn recv(&self, queue: &str) -> Result<Option<Vec<u8>>> {
        message(self.call(&[b"recv", queue.as_bytes()]).await)
    }

    /// Removes up to `count` of the oldest messages, in two round trips.
    ///
    /// If the connection breaks part of the way, this gives those that arrived, and the rest may be lost.
    pub async fn recv_many(&self, queue: &str, count: usize) -> Result<Vec<Vec<u8>>> {
        let count = self.queue_len(queue).await?.min(count as u64);
        let asked: Vec<_> = (0..count).map(|_| self.start(&[b"recv", queue.as_bytes()], message)).collect();
        let (mut bodies, mut failure) = (Vec::with_capacity(asked.len()), None);
        for reply in asked {
            match reply.await {
                Ok(body) => bodies.extend(body),
                Err(error) => failure = Some(error),
            }
        }
        failure.filter(|_| bodies.is_empty()).map_or(Ok(bodies), Err)
    }

    /// Like [`recv`](Self::recv), but leaves the message in the queue.
    pub async fn peek(&self, queue: &str) -> Result<Option<Vec<u8>>> {
        message(self.call(&[b"peek", queue.as_bytes()]).await)
    }

    /// Waits for a message and removes it. The wait has a connection to itself, and holds up no other call.
    ///
    /// Cancelling the future loses a message that the server had just sent. To give up after a time, use
    /// [`poll_timeout`](Self::poll_timeout), which loses none.
    pub async fn poll(&self, queue: &str) -> Result<Vec<u8>> {
        // With no time limit, only a server that is stopping answers without a message.
        message(self.call_alone(&[b"poll", queue.as_bytes()]).await)?
            .ok_or_else(|| Error::Unavailable("the server is stopping".into()))
    }

    /// Like [`poll`](Self::poll), but gives `None` after `timeout`.
    pub async fn poll_timeout(&self, queue: &str, timeout: Duration) -> Result<Option<Vec<u8>>> {
        message(self.call_alone(&[b"poll", queue.as_bytes(), timeout.to_millis().to_string().as_bytes()]).await)
    }

    /// How many messages a queue holds: 0 if it does not exist.
    pub fn queue_len(&self, queue: &str) -> Sent<u64> {
        self.start(&[b"len", queue.as_bytes()], |reply| match reply {
            Err(Error::NotFound(_)) => Ok(0),
            reply => reply?.into_count(),
        })
    }

    /// Makes an empty queue, unless it exists.
    pub async fn create_queue(&self, queue: &str) -> Result<()> {
        self.call(&[b"mq", queue.as_bytes()]).await.map(drop)
    }

    /// Deletes a queue and its bindings, and returns how many messages it held.
    pub async fn delete_queue(&self, queue: &str) -> Result<u64> {
        self.call(&[b"qdelete", queue.as_bytes()]).await?.into_count()
    }

    /// The names of all queues, sorted.
    pub async fn queues(&self) -> Result<Vec<String>> {
        self.call(&[b"queues"]).await?.into_texts()
    }
}

/// Topics. To listen, see [`subscribe`](Self::subscribe).
impl Client {
    /// Publishes a message, and returns the number of deliveries.
    pub fn publish(&self, topic: &str, body: impl AsRef<[u8]>) -> Sent<u64> {
        self.start(&[b"pub", topic.as_bytes(), body.as_ref()], |reply| reply?.into_count())
    }

    /// The topics that are subscribed to by name, sorted, each with its number of subscribers.
    pub async fn topics(&self) -> Result<Vec<(String, u64)>> {
        let parse = |item: &String| {
            let (topic, count) = item.strip_suffix(')')?.rsplit_once('(')?;
            Some((topic.into(), count.parse().ok()?))
        };
        let items = self.call(&[b"topics"]).await?.into_texts()?;
        items.iter().map(parse).collect::<Option<_>>().ok_or_else(|| expected("topics with counts"))
    }

    /// Copies every later message on a topic that matches `glob` into the queue, whether or not anyone is connected.
    pub async fn bind(&self, queue: &str, glob: &str) -> Result<()> {
        self.call(&[b"bind", queue.as_bytes(), glob.as_bytes()]).await.map(drop)
    }

    /// Undoes [`bind`](Self::bind).
    pub async fn unbind(&self, queue: &str, glob: &str) -> Result<()> {
        self.call(&[b"unbind", queue.as_bytes(), glob.as_bytes()]).await.map(drop)
    }

    /// Every binding, as a queue and a glob.
    pub async fn bindings(&self) -> Result<Vec<(String, String)>> {
        let parse = |item: &String| item.split_once(' ').map(|(queue, glob)| (queue.into(), glob.into()));
        let items = self.call(&[b"bindings"]).await?.into_texts()?;
        items.iter().map(parse).collect::<Option<_>>().ok_or_else(|| expected("queues with globs"))
    }
}

fn message(reply: Result<Reply>) -> Result<Option<Vec<u8>>> {
    match reply {
        Ok(Reply::Empty) | Err(Error::NotFound(_)) => Ok(None),
        reply => reply?.into_bytes().map(Some),
    }
}
