//! The cron part of the API: its bodies, its operations and its replies.

use serde::Deserialize;

use super::codec::{Body, Encode, Object, RequestObject, Strict, Writer, array, object, present};
use super::enqueue::{JobBody, Recent};
use super::{Answer, Call, CronOperation, done, invalid};
use crate::job::JobError;
use crate::job::cron::{Entry, EntrySpec, Group, GroupPatch, GroupSpec, Pause};
use crate::job_ops::Jobs;

pub(super) async fn run(call: &Call<'_>, operation: &CronOperation, jobs: &Jobs) -> Result<Answer, JobError> {
    use CronOperation::*;
    Ok(match operation {
        ListGroups => {
            let groups = jobs.cron.list_groups().await;
            call.ok(object(|reply| reply.field("crons", array(groups.iter().map(String::as_str)))))
        }
        DeleteGroups => call.encode_count("deleted", jobs.cron.delete_all_groups().await?),
        GetGroup { group } => call.ok(&jobs.cron.get_group(group).await?),
        PutGroup { group } => call.ok(&jobs.cron.put_group(group, call.decode(jobs, decode_group).await?).await?),
        PatchGroup { group } => {
            let GroupPatchBody { paused, timezone } = call.decode(jobs, |body| body.record()).await?;
            call.ok(&jobs.cron.patch_group(group, GroupPatch { paused, timezone }).await?)
        }
        DeleteGroup { group } => jobs.cron.delete_group(group).await.map(done)?,
        AddEntry { group } => Answer::Created(
            call.encoded(&jobs.cron.put_entry(group, call.decode(jobs, decode_entry).await?, false).await?, 1),
        ),
        GetEntry { group, entry } => call.ok(&jobs.cron.get_entry(group, entry).await?),
        PutEntry { group, entry } => {
            let spec = call.decode(jobs, decode_entry).await?;
            if spec.name != *entry {
                return Err(invalid("the name in the body is not that of the entry being put"));
            }
            call.ok(&jobs.cron.put_entry(group, spec, true).await?)
        }
        PatchEntry { group, entry } => {
            let EntryPatchBody { paused } = call.decode(jobs, |body| body.record()).await?;
            call.ok(&jobs.cron.pause_entry(group, entry, paused).await?)
        }
        DeleteEntry { group, entry } => jobs.cron.delete_entry(group, entry).await.map(done)?,
    })
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GroupBody<'a> {
    timezone: Option<String>,
    paused: Option<bool>,
    #[serde(borrow)]
    entries: Vec<Strict<EntryBody<'a>>>,
}

impl RequestObject for GroupBody<'_> {
    const READ_ONLY_FIELDS: &[&str] = &["name", "paused_at", "resumed_at"];
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a cron entry")]
struct EntryBody<'a> {
    name: String,
    expression: String,
    timezone: Option<String>,
    paused: Option<bool>,
    #[serde(borrow)]
    job: Strict<JobBody<'a>>,
}

impl RequestObject for EntryBody<'_> {
    const READ_ONLY_FIELDS: &[&str] = &["paused_at", "resumed_at", "next_enqueue_at", "last_enqueue_at"];
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GroupPatchBody {
    paused: Option<bool>,
    #[serde(default, deserialize_with = "present")]
    timezone: Option<Option<String>>,
}

impl RequestObject for GroupPatchBody {
    const READ_ONLY_FIELDS: &[&str] = GroupBody::READ_ONLY_FIELDS;
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct EntryPatchBody {
    paused: bool,
}

impl RequestObject for EntryPatchBody {
    const READ_ONLY_FIELDS: &[&str] = &["name", "paused_at", "resumed_at", "next_enqueue_at", "last_enqueue_at"];
}

fn decode_group(body: Body<'_>) -> Result<GroupSpec, JobError> {
    let GroupBody { timezone, paused, entries } = body.record()?;
    let mut recent = Recent::default();
    let entries = entries.into_iter().enumerate().map(|(index, Strict(entry))| {
        entry.into_spec(&mut recent).map_err(|error| error.within(format_args!("entries[{index}]")))
    });
    Ok(GroupSpec { timezone, paused, entries: entries.collect::<Result<_, _>>()? })
}

fn decode_entry(body: Body<'_>) -> Result<EntrySpec, JobError> {
    body.record::<EntryBody>()?.into_spec(&mut Recent::default())
}

impl EntryBody<'_> {
    fn into_spec(self, recent: &mut Recent) -> Result<EntrySpec, JobError> {
        let Self { name, expression, timezone, paused, job: Strict(job) } = self;
        Ok(EntrySpec { name, expression, timezone, paused, job: job.into_job(recent)? })
    }
}

impl Encode for &Group {
    fn encode(self, writer: &mut Writer<'_>) {
        object(|group| {
            group.field("name", &*self.name).optional("timezone", self.timezone.as_deref());
            group.pause(self.pause).field("entries", array(&self.entries))
        })
        .encode(writer);
    }
}

impl Encode for &Entry {
    fn encode(self, writer: &mut Writer<'_>) {
        object(|entry| {
            entry
                .field("name", &*self.spec.name)
                .field("expression", &*self.spec.expression)
                .optional("timezone", self.spec.timezone.as_deref())
                .pause(self.pause)
                .field("job", &self.spec.job)
                .optional("next_enqueue_at", self.next_enqueue_at)
                .optional("last_enqueue_at", self.last_enqueue_at)
        })
        .encode(writer);
    }
}

impl Object<'_, '_> {
    fn pause(&mut self, Pause { paused, paused_at, resumed_at }: Pause) -> &mut Self {
        self.field("paused", paused).optional("paused_at", paused_at).optional("resumed_at", resumed_at)
    }
}
