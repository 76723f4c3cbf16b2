//! `queues`, `topics` and `info`.

use clap::Args;
use serde::Serialize;

use super::output::Output;
use super::{Action, Stop};
use crate::Client;

#[derive(Args)]
pub struct Queues;

#[derive(Args)]
pub struct Topics;

#[derive(Args)]
pub struct Info;

impl Action for Queues {
    async fn run(self, client: &Client, output: &mut Output) -> Result<(), Stop> {
        #[derive(Serialize)]
        struct Queue {
            name: String,
            messages: u64,
        }
        let asked: Vec<_> = client.queues().await?.into_iter().map(|name| (client.queue_len(&name), name)).collect();
        let mut queues = Vec::new();
        for (length, name) in asked {
            queues.push(Queue { name, messages: length.await? });
        }
        Ok(output.list(&queues, ["QUEUE", "MESSAGES"], |queue| [queue.name.clone(), queue.messages.to_string()])?)
    }
}

impl Action for Topics {
    async fn run(self, client: &Client, output: &mut Output) -> Result<(), Stop> {
        #[derive(Serialize)]
        struct Topic {
            name: String,
            subscribers: u64,
        }
        let topics: Vec<_> =
            client.topics().await?.into_iter().map(|(name, subscribers)| Topic { name, subscribers }).collect();
        Ok(output
            .list(&topics, ["TOPIC", "SUBSCRIBERS"], |topic| [topic.name.clone(), topic.subscribers.to_string()])?)
    }
}

impl Action for Info {
    async fn run(self, client: &Client, output: &mut Output) -> Result<(), Stop> {
        let info = client.info().await?;
        Ok(if output.is_json { output.json(&info) } else { output.table(info.into_iter().map(Into::<[_; 2]>::into)) }?)
    }
}
