//! `enqueue`, and the description of a job that `cron set` shares.

use std::time::{Duration, SystemTime};

use clap::Args;
use serde_json::value::RawValue;

use super::input::{self, Lines};
use super::output::Output;
use super::{Action, Stop};
use crate::cli::counted;
use crate::cli::progress;
use crate::client::{Client, NewJob, Retention, UniqueWhile};

/// Half of the server's default limit on a request.
const BULK_BYTES: usize = 512 * 1024;
/// More than a job's field names and numbers take.
const JOB_OVERHEAD_BYTES: usize = 256;

#[derive(Args)]
pub struct Template {
    /// The job queue
    queue: String,
    /// The job's type, which is your name for the work
    #[arg(value_name = "TYPE")]
    kind: String,
    /// The payload, as JSON [default: standard input]
    #[arg(allow_negative_numbers = true)]
    payload: Option<String>,
    /// Lower runs first [default: 32768]
    #[arg(long)]
    priority: Option<u16>,
    /// How many times to run it again after failing
    #[arg(long, value_name = "COUNT")]
    retries: Option<u32>,
    /// Count a run as failed after this long
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,
    /// Keep the job for this long after it has completed
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    keep: Option<Duration>,
    /// Add nothing while another job holds this key
    #[arg(long, value_name = "KEY")]
    unique: Option<String>,
    /// How long the job holds its key [default: queued]
    #[arg(long, value_name = "SCOPE", requires = "unique")]
    unique_while: Option<UniqueWhile>,
}

impl Template {
    /// The job with the one payload in the arguments or on standard input.
    pub async fn single(&self) -> Result<NewJob, Stop> {
        match &self.payload {
            Some(json) => self.with_payload(json),
            None => self.with_payload(input::decode(&input::whole().await?)?),
        }
    }

    fn with_payload(&self, json: &str) -> Result<NewJob, Stop> {
        let payload: &RawValue =
            serde_json::from_str(json).map_err(|error| Stop::failed(format!("the payload is not JSON: {error}")))?;
        let mut job = NewJob::new(&self.queue, &self.kind, payload)?;
        if let Some(priority) = self.priority {
            job = job.priority(priority);
        }
        if let Some(retries) = self.retries {
            job = job.retry_limit(retries);
        }
        if let Some(timeout) = self.timeout {
            job = job.timeout(timeout);
        }
        if self.keep.is_some() {
            job = job.retention(Retention { completed: self.keep, dead: None });
        }
        if let Some(key) = &self.unique {
            job = job.unique(key, self.unique_while.unwrap_or_default());
        }
        Ok(job)
    }
}

#[derive(Args)]
pub struct Enqueue {
    #[command(flatten)]
    template: Template,
    /// Make a job of each line of standard input; nothing is enqueued unless every line is JSON
    #[arg(long, conflicts_with_all = ["payload", "unique"])]
    lines: bool,
    /// Hold the job back for a time such as 10m
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    delay: Option<Duration>,
    /// Hold the job back until a time such as 2030-01-31T09:00:00+01:00
    #[arg(long, value_name = "TIMESTAMP", conflicts_with = "delay", value_parser = parse_timestamp)]
    at: Option<SystemTime>,
}

/// The offset is required, as a bare time could mean local time or UTC.
fn parse_timestamp(text: &str) -> Result<SystemTime, &'static str> {
    let time = text.parse::<jiff::Timestamp>().ok().and_then(|timestamp| timestamp.try_into().ok());
    time.ok_or("expected a time with its offset, such as 2030-01-31T09:00:00Z")
}

impl Action for Enqueue {
    async fn run(self, client: &Client, output: &mut Output) -> Result<(), Stop> {
        if self.lines {
            return self.enqueue_lines(client, output).await;
        }
        let enqueued = client.enqueue(&self.timed(self.template.single().await?)).await?;
        if enqueued.duplicate && !output.is_json {
            eprintln!("ringpost: nothing was added, as this job holds the key");
        }
        Ok(output.either(&enqueued, &enqueued.id)?)
    }
}

impl Enqueue {
    fn timed(&self, job: NewJob) -> NewJob {
        match (self.delay, self.at) {
            (Some(delay), _) => job.delay(delay),
            (_, Some(time)) => job.ready_at(time),
            _ => job,
        }
    }

    async fn enqueue_lines(&self, client: &Client, output: &mut Output) -> Result<(), Stop> {
        let payloads =
            self.read_payloads().await.map_err(|stop| stop.explained(|why| why + " (nothing was enqueued)"))?;
        let progress = progress::items(payloads.len());
        let overhead = JOB_OVERHEAD_BYTES + self.template.queue.len() + self.template.kind.len();
        let mut rest = &payloads[..];
        while let [(first_line, _), ..] = rest {
            let mut bytes = 0;
            let fitting = rest.iter().take_while(|(_, json)| {
                bytes += json.len() + overhead;
                bytes <= BULK_BYTES
            });
            let bulk;
            (bulk, rest) = rest.split_at(fitting.count().max(1));
            let jobs = bulk.iter().map(|(_, json)| self.template.with_payload(json).map(|job| self.timed(job)));
            let enqueued = client.enqueue_all(&jobs.collect::<Result<Vec<_>, _>>()?).await.map_err(|error| {
                let done = counted(progress.position(), "job");
                Stop::from(error)
                    .explained(|why| format!("from line {first_line} on: {why} ({done} enqueued before it)"))
            })?;
            progress.inc(bulk.len() as u64);
            let printed = enqueued.iter().try_for_each(|job| output.either(job, &job.id)).and_then(|()| output.flush());
            printed.map_err(|error| {
                let job_count = counted(progress.position(), "job");
                let remainder = match rest {
                    [(resume_line, _), ..] => format!("resume from line {resume_line}"),
                    [] => "no line is left".into(),
                };
                let why = format!("cannot write the output: {error} ({job_count} enqueued; {remainder})");
                Stop { why, ..error.into() }
            })?;
        }
        Ok(())
    }

    async fn read_payloads(&self) -> Result<Vec<(u64, Box<str>)>, Stop> {
        let (mut lines, mut payloads) = (Lines::from_stdin(), Vec::new());
        while let Some(batch) = lines.next_batch().await? {
            for (number, line) in batch {
                match serde_json::from_str::<&RawValue>(line) {
                    Ok(json) => payloads.push((number, json.get().into())),
                    Err(error) => {
                        return Err(Stop::failed(format!("line {number}, column {}: not JSON", error.column())));
                    }
                }
            }
        }
        Ok(payloads)
    }
}
