//! Requests made through the Rust client, and by running a command.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures_lite::StreamExt;
use ringpost::Client;
use ringpost::client::{Entry, NewJob};
use serde_json::Value;
use tokio::runtime::{Builder, Runtime};

use super::Caller;
use super::step::arguments;
use crate::contender::Program;
use crate::server::Server;

pub struct Library(Runtime, Client);

impl Library {
    pub fn open(server: &Server) -> Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let client = runtime.block_on(Client::connect(format!("127.0.0.1:{}", server.port)))?;
        Ok(Self(runtime, client))
    }
}

impl Caller for Library {
    fn call(&mut self, requests: &[String]) -> Result<(Vec<Vec<u8>>, Duration)> {
        one_by_one(requests, |words| self.0.block_on(call_client(&self.1, words)))
    }
}

async fn call_client(client: &Client, words: &[&str]) -> Result<Vec<u8>> {
    let shown = |value: &dyn std::fmt::Debug| format!("{value:?}").into_bytes();
    Ok(match *words {
        ["ping"] => shown(&client.ping().await?),
        ["info"] => shown(&client.info().await?),
        ["send", queue, body] => shown(&client.send(queue, body).await?),
        ["peek", queue] => client.peek(queue).await?.context("no message")?,
        ["recv", queue] => client.recv(queue).await?.context("no message")?,
        ["poll", queue] => client.poll(queue).await?,
        ["queue_len", queue] => shown(&client.queue_len(queue).await?),
        ["delete_queue", queue] => shown(&client.delete_queue(queue).await?),
        ["queues"] => shown(&client.queues().await?),
        ["publish", topic, body] => shown(&client.publish(topic, body).await?),
        ["subscribe", topic] => shown(&client.subscribe(topic).await.map(drop)?),
        ["topics"] => shown(&client.topics().await?),
        ["enqueue", queue, kind, json] => {
            client.enqueue(&NewJob::new(queue, kind, json.parse::<Value>()?)?).await?.id.into_bytes()
        }
        ["job", id] => shown(&client.job(id).await?),
        ["newest", queue] => shown(&client.jobs().queues([queue]).newest(1).try_next().await?),
        ["count", queue] => shown(&client.jobs().queues([queue]).count().await?),
        ["job_queues"] => shown(&client.job_queues().await?),
        ["take_and_ack", queue] => {
            let mut consumer = client.consumer([queue])?;
            shown(&client.ack(&consumer.take(1, Duration::ZERO).await?).await?)
        }
        ["pause_job_queue", queue] => shown(&client.pause_job_queue(queue).await?),
        ["resume_job_queue", queue] => shown(&client.resume_job_queue(queue).await?),
        ["delete_job", id] => shown(&client.delete_job(id).await?),
        ["register_entry", group, name, expression] => {
            shown(&client.cron(group).register_entry(&Entry::new(name, expression, NewJob::new("j", "t", 1)?)).await?)
        }
        ["cron_groups"] => shown(&client.cron_groups().await?),
        ["delete_cron", group] => shown(&client.cron(group).delete().await?),
        _ => bail!("the client has no call {words:?}"),
    })
}

/// `ringpost`, or for Redis `redis-cli`.
pub struct CommandLine<'a>(pub &'a Server);

impl CommandLine<'_> {
    pub fn command(&self, words: &[&str]) -> Command {
        let (server, port) = (self.0, self.0.port.to_string());
        let mut command;
        if server.contender.program == Program::Redis {
            command = Command::new("redis-cli");
            command.args(["-h", "127.0.0.1", "-p", &port]);
        } else {
            command = server.command();
            command.env("RINGPOST_SERVER", format!("127.0.0.1:{port}"));
        }
        command.args(words);
        command
    }
}

impl Caller for CommandLine<'_> {
    fn call(&mut self, requests: &[String]) -> Result<(Vec<Vec<u8>>, Duration)> {
        one_by_one(requests, |words| {
            let output = self.command(words).output()?;
            ensure!(output.status.success(), "{words:?}: {}", String::from_utf8_lossy(&output.stderr));
            Ok(output.stdout.trim_ascii().into())
        })
    }
}

fn one_by_one(requests: &[String], call: impl Fn(&[&str]) -> Result<Vec<u8>>) -> Result<(Vec<Vec<u8>>, Duration)> {
    let started = Instant::now();
    let replies = requests.iter().map(|request| call(&Vec::from_iter(arguments(request).iter().map(String::as_str))));
    Ok((replies.collect::<Result<_>>()?, started.elapsed()))
}
