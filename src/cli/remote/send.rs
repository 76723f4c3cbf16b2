//! `send` and `pub`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use clap::Args;
use serde_json::json;

use super::input::{self, Lines};
use super::output::Output;
use super::{Action, Stop};
use crate::cli::counted;
use crate::client::{self, Client, StrictSender};

#[derive(Args)]
pub struct Send {
    /// The queue, which is created if need be
    queue: String,
    #[command(flatten)]
    bodies: Bodies,
}

#[derive(Args)]
pub struct Publish {
    /// The topic
    topic: String,
    #[command(flatten)]
    bodies: Bodies,
}

#[derive(Args)]
struct Bodies {
    /// The message [default: all of standard input, byte for byte]
    #[arg(allow_negative_numbers = true)]
    message: Option<OsString>,
    /// Take each line of standard input as a message, skipping blank ones
    #[arg(long, conflicts_with = "message")]
    lines: bool,
}

#[derive(Default)]
struct AcceptedCounts {
    messages: u64,
    deliveries: u64,
}

impl Action for Send {
    async fn run(self, client: &Client, output: &mut Output) -> Result<(), Stop> {
        let messages = if self.bodies.lines {
            send_lines(StrictSender::new(client, "send", &self.queue)).await?.messages
        } else {
            client.send(&self.queue, self.bodies.read_single().await?).await?;
            1
        };
        Ok(output.either(&json!({ "sent": messages }), &format!("sent {}", counted(messages, "message")))?)
    }
}

impl Action for Publish {
    async fn run(self, client: &Client, output: &mut Output) -> Result<(), Stop> {
        let AcceptedCounts { messages, deliveries } = if self.bodies.lines {
            send_lines(StrictSender::new(client, "pub", &self.topic)).await?
        } else {
            let deliveries = client.publish(&self.topic, self.bodies.read_single().await?).await?;
            AcceptedCounts { messages: 1, deliveries }
        };
        let text = format!("published {}; deliveries: {deliveries}", counted(messages, "message"));
        Ok(output.either(&json!({ "published": messages, "deliveries": deliveries }), &text)?)
    }
}

impl Bodies {
    async fn read_single(self) -> std::io::Result<Vec<u8>> {
        match self.message {
            Some(message) => Ok(message.into_vec()),
            None => input::whole().await,
        }
    }
}

/// Sends each line of standard input, up to the first that is invalid or refused.
async fn send_lines(mut sender: StrictSender<'_>) -> Result<AcceptedCounts, Stop> {
    let (mut lines, mut counts, mut resume_line) = (Lines::from_stdin(), AcceptedCounts::default(), 1);
    let stop = loop {
        let batch = match lines.next_batch().await {
            Ok(Some(batch)) => batch,
            Ok(None) => return Ok(counts),
            Err(stop) => break stop,
        };
        let Some(&(last_line, _)) = batch.last() else { continue };
        let bodies: Vec<_> = batch.iter().map(|(_, line)| line.as_bytes()).collect();
        let mut accepted_count = 0;
        let on_accepted = |delivery_count| {
            accepted_count += 1;
            counts.deliveries += delivery_count;
        };
        let result = sender.send_batch(&bodies, on_accepted).await;
        counts.messages += accepted_count as u64;
        let Err(error) = result else {
            resume_line = last_line + 1;
            continue;
        };
        resume_line = batch[accepted_count].0;
        let subject = if is_outcome_unknown(&error) {
            format!("lines {resume_line} to {last_line} may have been accepted")
        } else {
            format!("line {resume_line}")
        };
        break Stop::from(error).explained(|why| format!("{subject}: {why}"));
    };
    let accepted = counted(counts.messages, "message");
    Err(stop.explained(|why| format!("{why} ({accepted} accepted; resume from line {resume_line})")))
}

fn is_outcome_unknown(error: &client::Error) -> bool {
    match error {
        client::Error::Interrupted(_) => true,
        client::Error::Unavailable(text) => text.starts_with("disk failed"),
        _ => false,
    }
}
