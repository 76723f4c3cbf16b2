//! The owner's side of jobs. A job lives on the shard that owns its queue, a claim on the one that owns its key's hash,
//! a cron group on the one that owns its name, and a consumer on the one that serves its connection.
//!
//! Whatever spans shards or has to wait is in `job_ops`, which sends the [`JobMessage`]s that are handled here.

mod alarm;
mod checkpoint;
mod consumer;
mod cron;
mod deliveries;
mod effects;
mod keys;
mod message;
mod recovered;

use std::rc::Rc;

pub use self::alarm::Alarm;
use self::checkpoint::CheckpointState;
pub use self::consumer::{Consumer, ConsumerRegistry, Demand, OneShot};
pub use self::cron::{CronRequest, CronState};
pub use self::effects::group_by_shard;
use self::keys::KeyIndex;
pub use self::message::{InsertEpoch, Instruction, JobMessage, JobReply};
pub use self::recovered::RecoveredJobs;
use super::{LatchGuard, ShardContext, Signal};
use crate::clock::Clock;
use crate::commit::{Durability, StorageError};
use crate::config::JobsConfig;
use crate::job::cron::{Tick, TickRollback};
use crate::job::{Acted, JobClock, JobError, JobId, JobStore, Now, Target, Totals};
use crate::log::{Frame, Record};
use crate::memory::MemoryReservation;
use crate::metrics::TopKScan;
use crate::rpc::ReplyHandle;

/// The capacity that the buffer for records keeps between messages.
const RECORD_BUFFER_BYTES: usize = 64 << 10;

pub struct JobService {
    pub settings: Rc<JobSettings>,
    pub consumers: ConsumerRegistry,
    pub cron: CronState,
    store: JobStore,
    keys: KeyIndex,
    checkpoint: CheckpointState,
    /// For the task that calls [`JobService::run_timers`].
    alarm: Alarm,
    insert_epoch: InsertEpoch,
    fold_waiters: Vec<(JobId, ReplyHandle<()>)>,
    /// Set once the server is stopping, and raised when no job is in flight.
    drained_signal: Option<Rc<Signal>>,
    memory: MemoryReservation,
}

/// What a shard's job service shares with its tasks. A reload changes no job setting.
pub struct JobSettings {
    pub config: JobsConfig,
    clock: JobClock,
}

impl JobSettings {
    /// The time without brief steps of the wall clock.
    pub fn get_now(&self, clock: &dyn Clock) -> Now {
        self.clock.filter_steps(Now::new(clock.wall().as_millis() as u64, clock.now()))
    }
}

/// An enqueue that is in the log, and not yet with its owners.
pub struct AppendedWrite {
    /// A checkpoint takes no snapshot while the guards of older log files exist.
    pub guard: LatchGuard,
    advances: Vec<TickRollback>,
}

impl JobService {
    pub fn new(context: &mut ShardContext, recovered: RecoveredJobs) -> Self {
        let (config, counters) = (&context.config.jobs, &context.shared.job_counters);
        let seed = context.shared.clock.wall().as_nanos() as u64 + u64::from(context.id.0);
        let settings = Rc::new(JobSettings { config: config.clone(), clock: JobClock::default() });
        let mut service = Self {
            settings: settings.clone(),
            consumers: ConsumerRegistry::default(),
            cron: CronState::new(counters.clone(), settings),
            store: JobStore::new(config.clone(), counters.clone(), seed),
            keys: KeyIndex::default(),
            checkpoint: CheckpointState::new(),
            alarm: Alarm::default(),
            insert_epoch: InsertEpoch::default(),
            fold_waiters: Vec::new(),
            drained_signal: None,
            memory: MemoryReservation::new(&context.memory, 0),
        };
        recovered.restore_into(&mut service.store, &mut service.keys, &mut service.cron, context);
        service.flush_effects(context);
        service
    }

    pub fn handle_message(&mut self, context: &mut ShardContext, message: JobMessage) {
        // A failed log would refuse the report on a job, which would then run again.
        self.store.set_delivery_suspended(context.check_log_writable().is_err());
        match message {
            JobMessage::Insert { jobs, spans_shards, reply } => {
                self.insert_epoch.0 = self.insert_epoch.0.wrapping_add(spans_shards.into());
                self.store.insert_all(jobs);
                return self.send_response(context, reply, ());
            }
            JobMessage::Act { instruction, targets, reply, commit_reply } => {
                let result = self.execute_instruction(context, &instruction, targets);
                let Some(durability) = instruction.durability else {
                    return self.send_response(context, reply, result);
                };
                self.flush_effects(context);
                let Some(commit_reply) = commit_reply else {
                    return context.send_response_after_commit(reply, result, durability);
                };
                context.send_response(reply, result);
                return context.send_response_after_commit(commit_reply, Ok(()), durability);
            }
            JobMessage::Sync(reply) => context.send_response_after_commit(reply, Ok(()), Durability::Synced),
            JobMessage::SetPaused { queue, is_paused, reply } => {
                let now = self.get_now(context);
                let result = check_writable(context).map(|()| self.store.set_paused(&queue, is_paused, now));
                context.send_response_after_commit(reply, result, Durability::Synced);
            }
            JobMessage::Cron(request) => self.cron.handle_request(context, request, &mut self.store.effects.log),

            JobMessage::ReserveKeys(claims, reply) => self.keys.reserve_keys(context, claims, reply),
            JobMessage::ListClaims { cursors, page_size, reply } => {
                context.send_response(reply, self.keys.list_claims(&cursors, page_size));
            }
            JobMessage::ReleaseKeys { hashes, obsolete_claims } => {
                self.keys.update_claims(obsolete_claims.into_iter().map(|claim| (claim, false)));
                self.keys.release_keys(context, &hashes);
            }
            JobMessage::UpdateClaims(changes) => self.keys.update_claims(changes),
            JobMessage::EndFolds(ends, reply) => {
                ends.into_iter().for_each(|end| self.store.end_fold(end));
                let unlocked = self.fold_waiters.extract_if(.., |(id, _)| !self.store.is_folding(*id));
                unlocked.for_each(|(_, waiter)| context.send_response(waiter, ()));
                return self.send_response(context, reply, ());
            }
            JobMessage::AwaitFold(id, reply) if self.store.is_folding(id) => self.fold_waiters.push((id, reply)),
            JobMessage::AwaitFold(_, reply) => context.send_response(reply, ()),

            JobMessage::PeekRanks { queues, count, reply } => {
                context.send_response(reply, (self.store.peek_ranks(&queues, count), self.insert_epoch));
            }
            JobMessage::Lease { request, expected_epoch, reply } => {
                let (now, is_current) =
                    (self.get_now(context), expected_epoch.is_none_or(|it| it == self.insert_epoch));
                let leased = is_current.then(|| self.store.lease_jobs(request, now));
                return self.send_response(context, reply, leased);
            }
            JobMessage::StopWaiting(consumer) => self.store.stop_waiting(consumer),
            JobMessage::WakeConsumers { owner, consumer_numbers } => {
                self.consumers.wake_consumers(owner, &consumer_numbers)
            }
            JobMessage::LeaseEvents(events) => self.consumers.apply_events(&events, context.get_now()),

            JobMessage::Transfer(transfers, _guard) => {
                transfers.into_iter().for_each(|it| self.store.receive_transfer(it))
            }
            JobMessage::RemoveForwards(ids) => ids.into_iter().for_each(|id| self.store.remove_forward(id)),

            JobMessage::Scan(filter, paging, reply) => {
                context.send_response(reply, self.store.scan(&filter, paging, self.get_now(context)));
            }
            JobMessage::Count(filter, reply) => {
                let now = self.get_now(context);
                self.store.run_timers(now);
                return self.send_response(context, reply, self.store.count(&filter, now));
            }
            JobMessage::ListQueueStats { after, reply } => {
                let now = self.get_now(context);
                self.store.run_timers(now);
                return self.send_response(context, reply, self.store.queue_stats(after.as_ref(), now.wall));
            }
            JobMessage::GetTotals(reply) => context.send_response(reply, self.get_totals(context)),
            JobMessage::PrepareRotation(reply) => context.send_response(reply, self.checkpoint.prepare_rotation()),
        }
        self.flush_effects(context);
    }

    fn execute_instruction(
        &mut self,
        context: &ShardContext,
        Instruction { action, filter, durability }: &Instruction,
        targets: Vec<Target>,
    ) -> Result<Vec<Acted>, JobError> {
        durability.map_or(Ok(()), |_| check_writable(context))?;
        let (now, is_local) = (self.get_now(context), |slot| context.layout.owner_of_slot(slot) == context.id);
        Ok(targets.into_iter().map(|target| self.store.act(target, action, filter.as_deref(), is_local, now)).collect())
    }

    /// Sends a response behind the notifications that its request caused.
    fn send_response<T: Send + 'static>(&mut self, context: &mut ShardContext, reply: ReplyHandle<T>, value: T) {
        self.flush_effects(context);
        context.send_response(reply, value);
    }

    /// Ends a batch of changes: appends their records, accounts for their memory, and notifies other shards and tasks.
    fn flush_effects(&mut self, context: &mut ShardContext) {
        self.store.settle();
        self.alarm.raise_if_earlier(self.store.next_timers());
        self.cron.update_alarm();
        self.memory.set_bytes(self.store.memory_bytes() + self.cron.get_memory_bytes() + self.keys.get_memory_bytes());
        self.store.is_short_of_memory = context.memory.is_exhausted();
        self.drained_signal.iter().filter(|_| self.store.in_flight() == 0).for_each(|signal| signal.raise_flag());

        let records = &mut self.store.effects.log;
        if !records.is_empty() {
            self.checkpoint.retain_records(records);
            context.log.append_records(|frame| frame.put(Record::Jobs(records)));
            records.clear();
            records.shrink_to(RECORD_BUFFER_BYTES);
        }
        effects::send_notifications(&mut self.store.effects, context, self.checkpoint.get_write_guard());
    }

    /// Appends the records of an enqueue, and advances the cron entries whose `ticks` it fires, in one frame.
    pub fn append_write(
        &mut self,
        context: &mut ShardContext,
        append_jobs: impl FnOnce(&mut Frame),
        ticks: &[Tick],
    ) -> Result<AppendedWrite, JobError> {
        // A checkpoint would keep a frame in the file that it has just started, although its commit reports the failure.
        check_writable(context)?;
        context.log.append_records(append_jobs);
        let advances = self.cron.advance_entries(context, ticks, true);
        if context.log.is_frame_large(0) {
            context.log.write_frame();
        }
        Ok(AppendedWrite { guard: self.checkpoint.get_write_guard().clone(), advances })
    }

    /// Makes the ticks of a write whose commit failed due again, before a snapshot can record them as fired.
    pub fn abort_write(&mut self, context: &ShardContext, AppendedWrite { guard, advances }: AppendedWrite) {
        self.cron.revert_advances(context, advances);
        drop(guard);
    }

    /// Runs one slice of the promotions, purges and lease timeouts that are due. Returns when to call it again.
    pub fn run_timers(&mut self, context: &mut ShardContext) -> Alarm {
        self.store.run_timers(self.get_now(context));
        self.flush_effects(context);
        self.alarm.arm_at(self.store.next_timers())
    }

    /// Corrects the next runs of up to `entry_count` cron entries. Returns whether there are more to correct.
    pub fn reconcile_cron_entries(&mut self, context: &mut ShardContext, entry_count: usize) -> bool {
        let has_more = self.cron.reconcile_entries(context, entry_count, &mut self.store.effects.log);
        self.flush_effects(context);
        has_more
    }

    /// To be called when a checkpoint has cleared a failure of the log.
    pub fn resume_deliveries(&mut self, context: &mut ShardContext) {
        self.store.set_delivery_suspended(false);
        self.flush_effects(context);
    }

    /// Ends deliveries to this shard's consumers. The signal is raised when none of this shard's jobs is in flight.
    pub fn begin_stop(&mut self, context: &mut ShardContext) -> Rc<Signal> {
        let signal = self.drained_signal.get_or_insert_default().clone();
        self.consumers.wake_all_fetchers();
        self.flush_effects(context);
        signal
    }

    pub fn is_stopping(&self) -> bool {
        self.drained_signal.is_some()
    }

    /// To be called when the log has continued in a new file.
    pub fn start_snapshot(&mut self, context: &mut ShardContext) {
        self.checkpoint.start_snapshot(context);
    }

    /// Adds the snapshot's next slice to `frame`, and returns whether the snapshot is complete.
    pub fn write_snapshot_slice(&mut self, frame: &mut Frame) -> bool {
        self.checkpoint.write_slice(&self.store, &self.cron.table, frame)
    }

    /// About what a checkpoint would write.
    pub fn get_live_bytes(&self) -> usize {
        self.store.stored_bytes() + self.store.pause_bytes() + self.cron.get_stored_bytes()
    }

    pub fn scan_queues(&self, context: &ShardContext, scan: &mut TopKScan) {
        scan.scan_job_queues(|name| self.store.queues_after(name), self.get_now(context).wall);
    }

    fn get_totals(&self, context: &ShardContext) -> Totals {
        self.cron.add_totals(context, self.store.totals())
    }

    fn get_now(&self, context: &ShardContext) -> Now {
        self.settings.get_now(&*context.shared.clock)
    }
}

/// What the simulation inspects without running any task.
#[cfg(test)]
impl JobService {
    pub fn get_store(&self) -> &JobStore {
        &self.store
    }

    /// Zero once every job and cron group is gone.
    pub fn measure_state_size(&self) -> usize {
        self.store.measure_state_size()
            + self.keys.get_memory_bytes()
            + self.cron.get_memory_bytes()
            + self.fold_waiters.len()
    }
}

/// A change is refused before it is applied, so that memory gets no further ahead of a failed log.
fn check_writable(context: &ShardContext) -> Result<(), JobError> {
    context.check_log_writable().map_err(|_| StorageError.into())
}
