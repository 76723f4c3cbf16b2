//! The cron groups that one shard owns, and the metrics of their ticks.

use std::rc::Rc;
use std::sync::Arc;

use super::{Alarm, JobReply, JobSettings, check_writable};
use crate::commit::Durability;
use crate::job::cron::{CronTable, Entry, EntryChange, Group, GroupChange, Tick, TickRollback};
use crate::job::{Counters, JobError, Millis, Totals};
use crate::log::Record;
use crate::rpc::ReplyHandle;
use crate::service::ShardContext;

/// Each but the first names a group, and then perhaps an entry. The arguments are boxed to keep every message small.
pub enum CronRequest {
    ListGroups(ReplyHandle<Vec<String>>),
    GetGroup(Box<str>, JobReply<Group>),
    ChangeGroup(Box<str>, Box<GroupChange>, JobReply<Group>),
    DeleteGroup(Box<str>, JobReply<()>),
    GetEntry(Box<str>, Box<str>, JobReply<Entry>),
    ChangeEntry(Box<str>, Box<EntryChange>, JobReply<Entry>),
    DeleteEntry(Box<str>, Box<str>, JobReply<()>),
}

pub struct CronState {
    pub table: CronTable,
    settings: Rc<JobSettings>,
    /// For the task that fires the ticks.
    alarm: Alarm,
    tick_count: u64,
    /// How late the last ticks were.
    lateness_ms: u64,
}

impl CronState {
    pub(super) fn new(counters: Arc<Counters>, settings: Rc<JobSettings>) -> Self {
        Self { table: CronTable::new(counters), settings, alarm: Alarm::default(), tick_count: 0, lateness_ms: 0 }
    }

    fn get_wall_time(&self, context: &ShardContext) -> Millis {
        self.settings.get_now(&*context.shared.clock).wall
    }

    /// The caller must append `records` to the log.
    pub(super) fn handle_request(&mut self, context: &mut ShardContext, request: CronRequest, records: &mut Vec<u8>) {
        let (now, table) = (self.get_wall_time(context), &mut self.table);
        match request {
            CronRequest::ListGroups(reply) => context.send_response(reply, table.names()),
            CronRequest::GetGroup(group, reply) => context.send_response(reply, table.get_group(&group)),
            CronRequest::GetEntry(group, entry, reply) => context.send_response(reply, table.get_entry(&group, &entry)),
            CronRequest::ChangeGroup(group, change, reply) => {
                commit_change(context, reply, || table.change_group(&group, *change, now, records));
            }
            CronRequest::DeleteGroup(group, reply) => {
                commit_change(context, reply, || table.delete_group(&group, now, records));
            }
            CronRequest::ChangeEntry(group, change, reply) => {
                commit_change(context, reply, || table.change_entry(&group, *change, now, records));
            }
            CronRequest::DeleteEntry(group, entry, reply) => {
                commit_change(context, reply, || table.delete_entry(&group, &entry, now, records));
            }
        }
    }

    /// Moves the entries of `ticks` to their next runs. The records go straight into the current frame, and are not
    /// repeated after a rotation, so that they are never stored without the jobs of the same frame.
    pub fn advance_entries(&mut self, context: &mut ShardContext, ticks: &[Tick], is_fired: bool) -> Vec<TickRollback> {
        let Some(first) = ticks.first() else { return Vec::new() };
        let (now, mut records) = (self.get_wall_time(context), Vec::new());
        let advances: Vec<_> =
            ticks.iter().filter_map(|tick| self.table.advance(tick, is_fired, now, &mut records)).collect();
        context.log.append_records(|frame| frame.put(Record::Jobs(&records)));
        self.tick_count += if is_fired { advances.len() as u64 } else { 0 };
        self.lateness_ms = now.saturating_sub(first.due_at);
        advances
    }

    pub(super) fn revert_advances(&mut self, context: &ShardContext, advances: Vec<TickRollback>) {
        self.tick_count -= advances.len() as u64;
        let now = self.get_wall_time(context);
        advances.into_iter().for_each(|advance| self.table.revert_advance(advance, now));
    }

    pub(super) fn reconcile_entries(&mut self, context: &ShardContext, count: usize, records: &mut Vec<u8>) -> bool {
        self.table.reconcile_next_runs(self.get_wall_time(context), count, records)
    }

    /// Returns when the next tick is due.
    pub fn arm_alarm(&mut self) -> Alarm {
        self.alarm.arm_at((self.table.next_due(), None))
    }

    pub(super) fn update_alarm(&self) {
        self.alarm.raise_if_earlier((self.table.next_due(), None));
    }

    pub(super) fn get_memory_bytes(&self) -> usize {
        self.table.memory_bytes()
    }

    pub(super) fn get_stored_bytes(&self) -> usize {
        self.table.get_stored_bytes()
    }

    pub(super) fn add_totals(&self, context: &ShardContext, totals: Totals) -> Totals {
        let overdue_ms = self.table.next_due().map_or(0, |due_at| self.get_wall_time(context).saturating_sub(due_at));
        let cron_lateness_ms = self.lateness_ms.max(overdue_ms);
        Totals { cron_entries: self.table.entries(), cron_ticks: self.tick_count, cron_lateness_ms, ..totals }
    }
}

/// Even a change that changes nothing waits for an fsync, since the one that it repeats may not be synced yet.
fn commit_change<T: Send + 'static>(
    context: &mut ShardContext,
    reply: JobReply<T>,
    apply_change: impl FnOnce() -> Result<T, JobError>,
) {
    let result = check_writable(context).and_then(|()| apply_change());
    context.send_response_after_commit(reply, result, Durability::Synced);
}
