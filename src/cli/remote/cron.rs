//! `cron`: recurring jobs.

use clap::{Args, Subcommand};
use serde_json::json;

use super::enqueue::Template;
use super::output::{Output, confirm, time};
use super::{Action, Stop};
use crate::client::{Client, Entry, EntryState, ScheduleState};

#[derive(Args)]
pub struct Cron {
    #[command(subcommand)]
    task: Option<Task>,
}

#[derive(Subcommand)]
enum Task {
    /// List the entries of one group, or of all (the default)
    List { group: Option<String> },
    /// Add an entry to a group, or replace it
    Set {
        /// The group, which is created if need be
        group: String,
        /// The entry's name
        entry: String,
        /// When it is due, such as '30 2 * * *'; a sixth field, for seconds, goes first
        expression: String,
        #[command(flatten)]
        template: Box<Template>,
        /// An IANA time zone [default: the group's, or else the server's]
        #[arg(long, value_name = "ZONE")]
        timezone: Option<String>,
    },
    /// Pause a group, or one of its entries
    Pause(Subject),
    /// Resume a group, or one of its entries
    Resume(Subject),
    /// Delete a group, or one of its entries
    Delete {
        #[command(flatten)]
        subject: Subject,
        /// Do not ask before deleting a whole group
        #[arg(long, short)]
        yes: bool,
    },
}

#[derive(Args)]
struct Subject {
    /// The group
    group: String,
    /// One of its entries
    entry: Option<String>,
}

impl Action for Cron {
    async fn run(self, client: &Client, output: &mut Output) -> Result<(), Stop> {
        let shown = match self.task.unwrap_or(Task::List { group: None }) {
            Task::List { group: None } => client.cron_groups().await?,
            Task::List { group: Some(group) } => vec![group],
            Task::Set { group, entry, expression, template, timezone } => {
                let entry =
                    timezone.into_iter().fold(Entry::new(entry, expression, template.single().await?), Entry::timezone);
                let entry = client.cron(group).register_entry(&entry).await?;
                return Ok(output.either(&entry, &format!("next due at {}", time(entry.next_enqueue_at)))?);
            }
            Task::Pause(Subject { group, entry }) => {
                match entry {
                    Some(entry) => drop(client.cron(&group).entry(entry).pause().await?),
                    None => drop(client.cron(&group).pause().await?),
                }
                vec![group]
            }
            Task::Resume(Subject { group, entry }) => {
                match entry {
                    Some(entry) => drop(client.cron(&group).entry(entry).resume().await?),
                    None => drop(client.cron(&group).resume().await?),
                }
                vec![group]
            }
            Task::Delete { subject, yes } => return delete(client, subject, yes, output).await,
        };
        let mut groups = Vec::new();
        for name in shown {
            groups.push(client.cron(name).get().await?);
        }
        Ok(list(&groups, output)?)
    }
}

async fn delete(
    client: &Client,
    Subject { group, entry }: Subject,
    yes: bool,
    output: &mut Output,
) -> Result<(), Stop> {
    let cron = client.cron(&group);
    if let Some(entry) = &entry {
        cron.entry(entry).delete().await?;
    } else {
        if !yes {
            confirm(&format!("delete the group {group} (entries: {})", cron.get().await?.entries.len()))?;
        }
        cron.delete().await?;
    }
    let name = entry.unwrap_or(group);
    Ok(output.either(&json!({ "deleted": name }), &format!("deleted {name}"))?)
}

fn list(groups: &[ScheduleState], output: &mut Output) -> std::io::Result<()> {
    if output.is_json {
        return groups.iter().try_for_each(|group| output.json(group));
    }
    let headings = ["GROUP", "ENTRY", "EXPRESSION", "ZONE", "QUEUE", "TYPE", "LAST", "NEXT"].map(String::from);
    let rows = groups.iter().flat_map(|group| group.entries.iter().map(move |entry| row(group, entry)));
    output.table([headings].into_iter().chain(rows))
}

fn row(group: &ScheduleState, entry: &EntryState) -> [String; 8] {
    let next = match (group.paused, entry.paused) {
        (true, _) => "group paused".into(),
        (_, true) => "paused".into(),
        _ => time(entry.next_enqueue_at),
    };
    [
        group.name.clone(),
        entry.name.clone(),
        entry.expression.clone(),
        entry.timezone.as_deref().or(group.timezone.as_deref()).unwrap_or("-").into(),
        entry.job.queue.clone(),
        entry.job.kind.clone(),
        time(entry.last_enqueue_at),
        next,
    ]
}
