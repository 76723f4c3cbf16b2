//! `recv` and `sub`.

use std::time::Duration;

use clap::Args;
use futures_lite::future::poll_once;

use super::backpressure::StdoutBuffer;
use super::output::Output;
use super::{Action, Exit, Stop};
use crate::Pattern;
use crate::client::{self, Client, Event, Message, Topics, pause_after};

#[derive(Args)]
pub struct Recv {
    /// The queue
    queue: String,
    /// Wait for a message, for ever or up to a time such as 30s
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    wait: Option<Option<Duration>>,
    /// Go on receiving; with --wait TIME, until the queue has been empty for that long
    #[arg(long, short)]
    follow: bool,
    /// Stop after this many messages [default: 1, or no limit with --follow]
    #[arg(long, short = 'n', value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Take up to this many messages at a time, which is much faster; that many are lost if the output closes
    #[arg(long, value_name = "COUNT", default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..=100_000))]
    prefetch: u64,
    /// Print a message's bytes with no newline after them
    #[arg(long, conflicts_with = "json")]
    raw: bool,
}

impl Action for Recv {
    async fn run(self, client: &Client, output: &mut Output) -> Result<(), Stop> {
        let (limit, mut received) = (self.count.unwrap_or(if self.follow { u64::MAX } else { 1 }), 0);
        let stdout_buffer = StdoutBuffer::detect_kind()?;
        while received < limit {
            // Also before the first message: in a shell loop, the unread bytes are those of the previous `recv`.
            if let Some(buffer) = stdout_buffer {
                buffer.wait_until_empty().await?;
            }
            let bodies = self.next(client, self.prefetch.min(limit - received)).await?;
            if bodies.is_empty() {
                break;
            }
            bodies.iter().try_for_each(|body| self.print(body, output))?;
            output.flush()?;
            received += bodies.len() as u64;
        }
        if received == 0 {
            return Err(Stop { exit: Exit::NothingThere, why: format!("no message in {}", self.queue) });
        }
        Ok(())
    }
}

impl Recv {
    async fn next(&self, client: &Client, most: u64) -> client::Result<Vec<Vec<u8>>> {
        let mut failures = 0;
        loop {
            match self.attempt(client, most).await {
                Err(error) if self.follow && error.is_transient() => eprintln!("ringpost: {error}; trying again"),
                outcome => return outcome,
            }
            failures += 1;
            tokio::time::sleep(pause_after(failures)).await;
        }
    }

    async fn attempt(&self, client: &Client, most: u64) -> client::Result<Vec<Vec<u8>>> {
        if most > 1
            && let bodies = client.recv_many(&self.queue, most as usize).await?
            && !bodies.is_empty()
        {
            return Ok(bodies);
        }
        Ok(Vec::from_iter(match (self.wait, self.follow) {
            (None, false) => client.recv(&self.queue).await?,
            (Some(Some(time)), _) => client.poll_timeout(&self.queue, time).await?,
            (Some(None), _) | (None, true) => Some(client.poll(&self.queue).await?),
        }))
    }

    fn print(&self, body: &[u8], output: &mut Output) -> std::io::Result<()> {
        if output.is_json {
            output.json_message("queue", &self.queue, body)
        } else if self.raw {
            output.bytes(body)
        } else if output.is_terminal {
            output.line(&String::from_utf8_lossy(body))
        } else {
            output.bytes(body)?;
            output.bytes(b"\n")
        }
    }
}

#[derive(Args)]
pub struct Subscribe {
    /// Topics, or globs such as 'orders.*'
    #[arg(value_name = "GLOB", required_unless_present = "regex", value_parser = Pattern::glob)]
    globs: Vec<Pattern>,
    /// A regular expression, which may match anywhere in a topic
    #[arg(long, short, value_parser = Pattern::regex)]
    regex: Vec<Pattern>,
    /// Stop after this many messages
    #[arg(long, short = 'n', value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
}

impl Action for Subscribe {
    async fn run(self, client: &Client, output: &mut Output) -> Result<(), Stop> {
        let mut subscriptions =
            self.globs.into_iter().map(name_or_glob).chain(self.regex.into_iter().map(Topics::from));
        let mut subscriber = client.subscribe(subscriptions.next().expect("clap requires one")).await?;
        for topics in subscriptions {
            subscriber.subscribe(topics).await?;
        }
        eprintln!("ringpost: subscribed");

        let mut left = self.count.unwrap_or(u64::MAX);
        while left > 0 {
            let event = match poll_once(subscriber.next()).await {
                Some(event) => event,
                None => {
                    output.flush()?;
                    subscriber.next().await
                }
            };
            match event.transpose()? {
                Some(Event::Message(message)) => {
                    print(&message, output)?;
                    left -= 1;
                }
                Some(Event::Gap) if output.is_json => output.json(&serde_json::json!({ "gap": true }))?,
                Some(Event::Gap) => eprintln!("ringpost: subscribed again after a gap; messages may have been missed"),
                None => break,
            }
        }
        Ok(())
    }
}

fn name_or_glob(glob: Pattern) -> Topics {
    if glob.source().contains(['*', '?', '[', '\\']) { glob.into() } else { glob.source().into() }
}

fn print(Message { topic, body }: &Message, output: &mut Output) -> std::io::Result<()> {
    if output.is_json {
        output.json_message("topic", topic, body)
    } else {
        output.line(&format!("{} {}", escape_topic(topic), String::from_utf8_lossy(body)))
    }
}

/// Escapes spaces, so that the first space of a line ends the topic, and any backslash that would read as that escape.
fn escape_topic(topic: &str) -> String {
    topic.replace(r"\u{", r"\u{5c}u{").replace(' ', r"\u{20}")
}
