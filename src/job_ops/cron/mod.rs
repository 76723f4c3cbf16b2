//! Operations on cron groups, which live on the shards that own their names.

mod ticks;

use std::sync::Arc;

use futures_util::future::join_all;
use hashbrown::HashSet;

pub(super) use self::ticks::TickRunner;
use super::enqueue::{convert_batch_error, create_fold_input};
use super::{JobContext, limits};
use crate::job::cron::{
    Definition, ENTRIES_MAX, Entry, EntryChange, EntrySpec, Forecasts, Group, GroupChange, GroupPatch, GroupSpec,
    group_zone,
};
use crate::job::{JobError, Options};
use crate::jq::Run;
use crate::service::job::{CronRequest, JobMessage, JobReply};

/// How many expressions are parsed, or searched for their next run, in one event loop iteration.
const EXPRESSIONS_PER_ITERATION: usize = 32;
const CONCURRENT_DELETES_MAX: usize = 64;

#[derive(Clone)]
pub struct CronGroups {
    context: JobContext,
}

impl CronGroups {
    pub(super) fn new(context: &JobContext) -> Self {
        Self { context: context.clone() }
    }

    /// Returns the names, sorted.
    pub async fn list_groups(&self) -> Vec<String> {
        let create_request = |reply| JobMessage::Cron(CronRequest::ListGroups(reply));
        let mut names = self.context.core.call_all_shards(create_request).await.concat();
        names.sort();
        names
    }

    /// Returns how many groups it deleted.
    pub async fn delete_all_groups(&self) -> Result<u64, JobError> {
        let mut deleted_count = 0;
        for names in self.list_groups().await.chunks(CONCURRENT_DELETES_MAX) {
            for result in join_all(names.iter().map(|name| self.delete_group(name))).await {
                match result {
                    Ok(()) => deleted_count += 1,
                    Err(JobError::Missing(_)) => {}
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(deleted_count)
    }

    pub async fn get_group(&self, group: &str) -> Result<Group, JobError> {
        self.call_owner(group, CronRequest::GetGroup).await
    }

    /// Replaces a group's whole schedule in one step. An unchanged entry keeps its next run.
    pub async fn put_group(&self, group: &str, spec: GroupSpec) -> Result<Group, JobError> {
        let GroupSpec { timezone, paused, entries } = spec;
        let entries = self.parse_entries(group, entries).await?;
        let forecasts = self.compute_forecasts(timezone.as_deref(), entries.iter().cloned().map(Ok)).await?;
        self.change_group(group, GroupChange::Put { timezone, paused, entries, forecasts }).await
    }

    pub async fn patch_group(&self, group: &str, patch: GroupPatch) -> Result<Group, JobError> {
        let mut forecasts = Forecasts::default();
        if let Some(timezone) = &patch.timezone {
            group_zone(timezone.as_deref())?;
            let entries = self.get_group(group).await?.entries.into_iter().map(|it| Definition::from_stored(it.spec));
            forecasts = self.compute_forecasts(timezone.as_deref(), entries).await?;
        }
        self.change_group(group, GroupChange::Patch(patch, forecasts)).await
    }

    pub async fn delete_group(&self, group: &str) -> Result<(), JobError> {
        self.call_owner(group, CronRequest::DeleteGroup).await
    }

    pub async fn get_entry(&self, group: &str, entry: &str) -> Result<Entry, JobError> {
        self.call_owner(group, |group, reply| CronRequest::GetEntry(group, entry.into(), reply)).await
    }

    pub async fn put_entry(&self, group: &str, entry: EntrySpec, may_replace: bool) -> Result<Entry, JobError> {
        let entry = self.parse_entries(group, vec![entry]).await?.swap_remove(0);
        self.change_entry(group, EntryChange::Put { entry, may_replace }).await
    }

    pub async fn pause_entry(&self, group: &str, entry: &str, is_paused: bool) -> Result<Entry, JobError> {
        self.change_entry(group, EntryChange::Pause(entry.into(), is_paused)).await
    }

    pub async fn delete_entry(&self, group: &str, entry: &str) -> Result<(), JobError> {
        self.call_owner(group, |group, reply| CronRequest::DeleteEntry(group, entry.into(), reply)).await
    }

    async fn change_group(&self, group: &str, change: GroupChange) -> Result<Group, JobError> {
        self.call_owner(group, |group, reply| CronRequest::ChangeGroup(group, change.into(), reply)).await
    }

    async fn change_entry(&self, group: &str, change: EntryChange) -> Result<Entry, JobError> {
        self.call_owner(group, |group, reply| CronRequest::ChangeEntry(group, change.into(), reply)).await
    }

    async fn call_owner<T: 'static>(
        &self,
        group: &str,
        create_request: impl FnOnce(Box<str>, JobReply<T>) -> CronRequest,
    ) -> Result<T, JobError> {
        let create_message = |reply| JobMessage::Cron(create_request(group.into(), reply));
        self.context.core.call_shard(self.context.get_owner(group), create_message).await
    }

    /// Validates `entries` as far as is possible before they run, with a trial run of each batch program.
    async fn parse_entries(&self, group: &str, entries: Vec<EntrySpec>) -> Result<Vec<Definition>, JobError> {
        let config = self.context.get_config();
        limits::check_cron_name(config, "the group's name", group)?;
        if entries.len() > ENTRIES_MAX {
            return Err(JobError::Oversized(format!("a cron group holds at most {ENTRIES_MAX} entries")));
        }
        let _reservation = self.context.reserve_memory(entries.iter().map(|entry| entry.job.weight()).sum())?;
        let entries: Vec<_> = entries.into_iter().map(Arc::new).collect();
        let (mut names, mut definitions) = (HashSet::new(), Vec::new());
        for entry in &entries {
            limits::check_cron_name(config, "an entry's name", &entry.name)?;
            if !names.insert(&entry.name) {
                return Err(JobError::Invalid(format!("two entries are named {:?}", entry.name)));
            }
            let definition = limits::check_job(config, &entry.job).and_then(|()| Definition::new(entry.clone()));
            definitions.push(definition.map_err(|error| error.within(format_args!("entry {:?}", entry.name)))?);
            self.yield_periodically(definitions.len()).await;
        }

        let inputs =
            entries.iter().filter_map(|it| create_fold_input(Options::or_none(&it.job.options), &it.job.payload));
        let trials: Vec<_> = inputs.map(|input| Run { open: None, incoming: vec![input] }).collect();
        if !trials.is_empty() {
            let result = self.context.core.get_shared().jq.fold(trials, config.max_payload_size).await;
            result.map_err(|failure| convert_batch_error(failure.error))?;
        }
        Ok(definitions)
    }

    async fn compute_forecasts(
        &self,
        timezone: Option<&str>,
        entries: impl Iterator<Item = Result<Definition, JobError>>,
    ) -> Result<Forecasts, JobError> {
        let (zone, now, mut forecasts) = (group_zone(timezone)?, self.context.get_now().wall, Forecasts::default());
        for (expression_count, entry) in (1..).zip(entries) {
            entry?.forecast(zone, now, &mut forecasts);
            self.yield_periodically(expression_count).await;
        }
        Ok(forecasts)
    }

    async fn yield_periodically(&self, expression_count: usize) {
        if expression_count.is_multiple_of(EXPRESSIONS_PER_ITERATION) {
            self.context.core.yield_now().await;
        }
    }
}
