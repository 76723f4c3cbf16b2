//! `jobs`: finding and repairing them.

use std::time::Duration;

use clap::{Args, Subcommand};
use futures_lite::StreamExt;
use serde::Serialize;
use serde_json::json;

use super::output::{Output, confirm, time};
use super::{Action, Stop};
use crate::cli::counted;
use crate::cli::progress::with_spinner;
use crate::client::{Client, ErrorRecord, Job, JobQuery, JobSnapshot, QueueStats, Status};

const PAYLOAD_CHARACTERS_SHOWN: usize = 48;

#[derive(Args)]
pub struct Jobs {
    #[command(subcommand)]
    task: Option<Task>,
}

#[derive(Subcommand)]
enum Task {
    /// List the job queues and their counts (the default)
    Queues,
    /// List jobs, newest first
    List {
        #[command(flatten)]
        filter: Filter,
        /// The most to list
        #[arg(long, short = 'n', default_value_t = 50)]
        limit: usize,
        /// Start with the oldest
        #[arg(long)]
        oldest: bool,
    },
    /// Count jobs
    Count(Filter),
    /// Show a job, with its payload and failures
    Show { id: String },
    /// Make jobs ready now; a filter means dead ones, unless --status says otherwise
    Retry(Selection),
    /// Delete jobs
    Delete(Selection),
    /// Stop deliveries from a job queue
    Pause { queue: String },
    /// Start them again
    Resume { queue: String },
}

#[derive(Args)]
struct Filter {
    /// Only jobs in these queues
    #[arg(long, value_delimiter = ',')]
    queue: Vec<String>,
    /// Only jobs of these types
    #[arg(long = "type", value_name = "TYPE", value_delimiter = ',')]
    kind: Vec<String>,
    /// Only jobs with these statuses
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    status: Vec<Status>,
    /// Only jobs for whose payload this jq program is true
    #[arg(long, value_name = "JQ")]
    payload: Option<String>,
}

#[derive(Args)]
struct Selection {
    /// The jobs' ids; without any, a filter or --all chooses
    #[arg(value_name = "ID", conflicts_with_all = ["Filter", "all"], required_unless_present_any = ["Filter", "all"])]
    ids: Vec<String>,
    #[command(flatten)]
    filter: Filter,
    /// Use no filter
    #[arg(long, conflicts_with = "Filter")]
    all: bool,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

impl Action for Jobs {
    async fn run(self, client: &Client, output: &mut Output) -> Result<(), Stop> {
        match self.task.unwrap_or(Task::Queues) {
            Task::Queues => list_queues(&client.job_queues().await?, output)?,
            Task::List { filter, limit, oldest } => list(&filter.query(client), limit, oldest, output).await?,
            Task::Count(filter) => {
                let count = with_spinner("counting", filter.query(client).count()).await?;
                output.either(&json!({ "count": count }), &count.to_string())?;
            }
            Task::Show { id } => show(&client.job(&id).await?, &client.job_errors(&id).await?, output)?,
            Task::Retry(mut selection) => {
                if selection.filter.status.is_empty() {
                    selection.filter.status.push(Status::Dead);
                }
                let one = async |id: &str| client.retry_job(id).await.map(drop);
                selection.apply(["retry", "retried"], client, one, JobQuery::retry, JobSnapshot::retry, output).await?;
            }
            Task::Delete(selection) => {
                let one = async |id: &str| client.delete_job(id).await;
                selection
                    .apply(["delete", "deleted"], client, one, JobQuery::delete, JobSnapshot::delete, output)
                    .await?;
            }
            Task::Pause { queue } => {
                client.pause_job_queue(&queue).await?;
                output.either(&json!({ "name": queue, "paused": true }), &format!("paused {queue}"))?;
            }
            Task::Resume { queue } => {
                client.resume_job_queue(&queue).await?;
                output.either(&json!({ "name": queue, "paused": false }), &format!("resumed {queue}"))?;
            }
        }
        Ok(())
    }
}

impl Filter {
    fn query(&self, client: &Client) -> JobQuery {
        let mut query = client.jobs();
        if !self.queue.is_empty() {
            query = query.queues(&self.queue);
        }
        if !self.kind.is_empty() {
            query = query.kinds(&self.kind);
        }
        if !self.status.is_empty() {
            query = query.statuses(self.status.iter().copied());
        }
        self.payload.iter().fold(query, JobQuery::payload)
    }
}

impl Selection {
    async fn apply(
        &self,
        [verb, done]: [&str; 2],
        client: &Client,
        to_one: impl AsyncFn(&str) -> crate::client::Result<()>,
        to_all: impl AsyncFn(&JobQuery) -> crate::client::Result<u64>,
        to_snapshot: impl AsyncFn(&JobSnapshot) -> crate::client::Result<u64>,
        output: &mut Output,
    ) -> Result<(), Stop> {
        let mut count = 0;
        for id in &self.ids {
            let explain = |why| format!("{id}: {why} ({} {done} before it)", counted(count, "job"));
            to_one(id).await.map_err(|error| Stop::from(error).explained(explain))?;
            count += 1;
        }
        if self.ids.is_empty() {
            let query = self.filter.query(client);
            if self.yes {
                count = with_spinner("working", to_all(&query)).await?;
            } else if let snapshot = with_spinner("counting", query.snapshot()).await?
                && !snapshot.is_empty()
            {
                confirm(&format!("{verb} {}", counted(snapshot.len() as u64, "job")))?;
                count = with_spinner("working", to_snapshot(&snapshot)).await?;
            }
        }
        Ok(output.either(&json!({ done: count }), &format!("{done} {}", counted(count, "job")))?)
    }
}

fn list_queues(queues: &[QueueStats], output: &mut Output) -> std::io::Result<()> {
    let headings = ["QUEUE", "SCHEDULED", "READY", "IN FLIGHT", "COMPLETED", "DEAD", "OLDEST READY", "STATE"];
    output.list(queues, headings, |queue| {
        let age = queue.oldest_ready_age.map(|age| humantime::format_duration(Duration::from_secs(age.as_secs())));
        [
            queue.name.clone(),
            queue.scheduled.to_string(),
            queue.ready.to_string(),
            queue.in_flight.to_string(),
            queue.completed.to_string(),
            queue.dead.to_string(),
            age.map_or_else(|| "-".into(), |age| age.to_string()),
            if queue.paused { "paused" } else { "running" }.into(),
        ]
    })
}

async fn list(query: &JobQuery, limit: usize, oldest_first: bool, output: &mut Output) -> Result<(), Stop> {
    let mut jobs = if oldest_first { query.oldest(limit).boxed() } else { query.newest(limit).boxed() };
    let mut rows = vec![["ID", "QUEUE", "TYPE", "STATUS", "FAILURES", "READY AT", "PAYLOAD"].map(String::from)];
    while let Some(job) = jobs.try_next().await? {
        if output.is_json {
            output.json(&job)?;
            continue;
        }
        let payload = abridged(job.payload_json().unwrap_or_default());
        rows.push([
            job.id,
            job.queue,
            job.kind,
            job.status.to_string(),
            job.attempts.to_string(),
            time(job.ready_at),
            payload,
        ]);
    }
    if rows.len() > limit {
        eprintln!("ringpost: there may be more; see --limit");
    }
    Ok(if output.is_json { Ok(()) } else { output.table(rows) }?)
}

fn abridged(text: &str) -> String {
    match text.char_indices().nth(PAYLOAD_CHARACTERS_SHOWN) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}

fn show(job: &Job, errors: &[ErrorRecord], output: &mut Output) -> std::io::Result<()> {
    #[derive(Serialize)]
    struct Shown<'a> {
        #[serde(flatten)]
        job: &'a Job,
        errors: &'a [ErrorRecord],
    }
    if output.is_json {
        return output.json(&Shown { job, errors });
    }
    let fields = [
        ("id", Some(job.id.clone())),
        ("queue", Some(job.queue.clone())),
        ("type", Some(job.kind.clone())),
        ("status", Some(job.status.to_string())),
        ("priority", Some(job.priority.to_string())),
        ("failures", Some(job.attempts.to_string())),
        ("lost deliveries", (job.lost_deliveries > 0).then(|| job.lost_deliveries.to_string())),
        ("retry limit", job.retry_limit.map(|limit| limit.to_string())),
        ("timeout", job.timeout.map(|timeout| humantime::format_duration(timeout).to_string())),
        ("unique key", job.unique_key.clone()),
        ("batch key", job.batch.as_ref().map(|batch| batch.key.clone())),
        ("ready at", Some(time(job.ready_at))),
        ("last taken at", job.dequeued_at.map(time)),
        ("completed at", job.completed_at.map(time)),
        ("kept until", job.purge_at.map(time)),
        ("payload", job.payload_json().map(String::from)),
    ];
    output.table(fields.into_iter().filter_map(|(name, value)| Some([name.into(), value?])))?;
    for error in errors {
        output.line("")?;
        output.line(&format!("failure {} at {}: {}", error.attempt, time(error.failed_at), error.message))?;
        error
            .backtrace
            .iter()
            .flat_map(|text| text.lines())
            .try_for_each(|line| output.line(&format!("    {line}")))?;
    }
    Ok(())
}
