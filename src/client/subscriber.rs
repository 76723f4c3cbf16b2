//! Listening to topics, on a connection that is made again whenever it is lost.

use std::collections::{HashSet, VecDeque};
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::{fmt, mem};

use futures_lite::Stream;
use futures_lite::future::Boxed;

use super::backoff::pause_after;
use super::connection::Connection;
use super::connector::Connector;
use super::resp::{Reply, command, expected};
use super::{Client, Error, Result};
use crate::Pattern;

/// What to subscribe to. A string or a [`Pattern`] converts to it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Topics {
    /// The one topic with this name.
    Named(String),
    /// Every topic that matches.
    Matching(Pattern),
}

/// What a [`Subscriber`] yields.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// A delivery. A message comes once for each subscription that matches it.
    Message(Message),
    /// The connection was lost, and all subscriptions are now in place again. What was published between is missed.
    Gap,
}

/// A published message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    /// The topic that it was published to.
    pub topic: String,
    /// Its bytes.
    pub body: Vec<u8>,
}

/// A [`Stream`] of the messages on some topics, from [`Client::subscribe`]. Dropping it unsubscribes.
///
/// It reads only as fast as it is polled, and the server cuts off one that stays behind. After that or any other loss
/// of its connection, it subscribes again and yields [`Event::Gap`]. It ends, after an error, only if the server then
/// turns it away for good.
pub struct Subscriber {
    connector: Arc<Connector>,
    wanted: HashSet<Topics>,
    /// What arrived while a change of subscriptions awaited its answer.
    arrived: VecDeque<Event>,
    link: Link,
}

enum Link {
    Up(Connection),
    Down,
    Restoring(Boxed<Result<(Connection, VecDeque<Event>)>>),
    Ended(Error),
}

#[derive(Clone, Copy)]
enum Change {
    Add,
    Remove,
}

impl Client {
    /// Subscribes to a topic or a pattern. Whatever is published after this returns is delivered.
    pub async fn subscribe(&self, topics: impl Into<Topics>) -> Result<Subscriber> {
        let connector = Arc::clone(&self.0.connector);
        let link = Link::Up(connector.connect().await?);
        let mut subscriber = Subscriber { connector, wanted: HashSet::new(), arrived: VecDeque::new(), link };
        subscriber.subscribe(topics).await?;
        Ok(subscriber)
    }
}

impl Subscriber {
    /// The next event. Cancelling this loses nothing.
    pub async fn next(&mut self) -> Option<Result<Event>> {
        poll_fn(|context| Pin::new(&mut *self).poll_next(context)).await
    }

    /// Adds a topic or a pattern. While the server is away, this waits for it.
    pub async fn subscribe(&mut self, topics: impl Into<Topics>) -> Result<()> {
        let topics = topics.into();
        self.change(Change::Add, &topics).await?;
        self.wanted.insert(topics);
        Ok(())
    }

    /// Removes a topic or a pattern. Messages that have arrived already are still yielded.
    pub async fn unsubscribe(&mut self, topics: impl Into<Topics>) -> Result<()> {
        let topics = topics.into();
        self.change(Change::Remove, &topics).await?;
        self.wanted.remove(&topics);
        Ok(())
    }

    async fn change(&mut self, change: Change, topics: &Topics) -> Result<()> {
        loop {
            poll_fn(|context| self.poll_link(context)).await?;
            // The link counts as down meanwhile, so a cancelled change shows as a gap and leaves no stray answer.
            let Link::Up(mut connection) = mem::replace(&mut self.link, Link::Down) else { continue };
            match request(&self.connector, &mut connection, change, topics, &mut self.arrived).await {
                Ok(answer) => {
                    self.link = Link::Up(connection);
                    return answer.accepted().map(drop);
                }
                Err(error) if error.is_transient() => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// Ready when the link is up, or never will be.
    fn poll_link(&mut self, context: &mut Context<'_>) -> Poll<Result<()>> {
        loop {
            self.link = match &mut self.link {
                Link::Up(_) => return Poll::Ready(Ok(())),
                Link::Ended(error) => return Poll::Ready(Err(error.clone())),
                Link::Down => Link::Restoring(Box::pin(restore(Arc::clone(&self.connector), self.wanted.clone()))),
                Link::Restoring(restoring) => match ready!(restoring.as_mut().poll(context)) {
                    Ok((connection, events)) => {
                        self.arrived.extend(events);
                        Link::Up(connection)
                    }
                    Err(error) => Link::Ended(error),
                },
            };
        }
    }
}

impl Stream for Subscriber {
    type Item = Result<Event>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        loop {
            if let Some(event) = self.arrived.pop_front() {
                return Poll::Ready(Some(Ok(event)));
            }
            match &mut self.link {
                Link::Ended(_) => return Poll::Ready(None),
                Link::Up(connection) => {
                    let reply = ready!(pin!(connection.reader.next()).poll(context));
                    match reply.and_then(into_message) {
                        Ok(message) => return Poll::Ready(Some(Ok(Event::Message(message)))),
                        Err(_) => self.link = Link::Down,
                    }
                }
                Link::Down | Link::Restoring(_) => ready!(self.poll_link(context))?,
            }
        }
    }
}

async fn restore(connector: Arc<Connector>, wanted: HashSet<Topics>) -> Result<(Connection, VecDeque<Event>)> {
    let attempt = || async {
        let (mut connection, mut events) = (connector.connect().await?, VecDeque::from([Event::Gap]));
        for topics in &wanted {
            request(&connector, &mut connection, Change::Add, topics, &mut events).await?.accepted()?;
        }
        Ok::<_, Error>((connection, events))
    };
    let mut failures = 1;
    loop {
        tokio::time::sleep(pause_after(failures)).await;
        match attempt().await {
            Err(error) if error.is_transient() => tracing::warn!(%error, "cannot subscribe again yet"),
            outcome => return outcome,
        }
        failures += 1;
    }
}

/// Asks for a change and returns the answer. Deliveries that come first go to `arrived`.
async fn request(
    connector: &Connector,
    connection: &mut Connection,
    change: Change,
    topics: &Topics,
    arrived: &mut VecDeque<Event>,
) -> Result<Reply> {
    let (verbs, argument) = match topics {
        Topics::Named(topic) => (["subscribe", "unsubscribe"], topic.as_str()),
        Topics::Matching(pattern) if pattern.is_regex() => (["rsub", "runsub"], pattern.source()),
        Topics::Matching(pattern) => (["psubscribe", "punsubscribe"], pattern.source()),
    };
    let exchange = async {
        connection.writer.write(&command(&[verbs[change as usize].as_bytes(), argument.as_bytes()])).await?;
        loop {
            match connection.reader.next().await? {
                reply if is_delivery(&reply) => arrived.push_back(Event::Message(into_message(reply)?)),
                answer => return Ok(answer),
            }
        }
    };
    tokio::time::timeout(connector.timeout, exchange).await.map_err(|_| connector.silence())?
}

fn is_delivery(reply: &Reply) -> bool {
    matches!(reply, Reply::List(items) if matches!(items.first(), Some(Reply::Bytes(kind)) if kind.ends_with(b"message")))
}

/// Every shape of delivery ends with the topic and the body.
fn into_message(reply: Reply) -> Result<Message> {
    if let Reply::List(mut items) = reply
        && let (Some(body), Some(topic)) = (items.pop(), items.pop())
    {
        return Ok(Message { topic: topic.into_text()?, body: body.into_bytes()? });
    }
    Err(expected("a delivery"))
}

impl From<&str> for Topics {
    fn from(topic: &str) -> Self {
        Self::Named(topic.into())
    }
}

impl From<String> for Topics {
    fn from(topic: String) -> Self {
        Self::Named(topic)
    }
}

impl From<Pattern> for Topics {
    fn from(pattern: Pattern) -> Self {
        Self::Matching(pattern)
    }
}

impl fmt::Debug for Subscriber {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Subscriber").field("wanted", &self.wanted).finish_non_exhaustive()
    }
}
