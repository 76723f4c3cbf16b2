//! What every service on a shard borrows: the log, the outbox, the memory budget, the counters and the clock.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use super::{PendingOutput, ShardMessage, Shared};
use crate::commit::{CommitLog, Durability, StorageError};
use crate::config::Config;
use crate::layout::{CoreId, Layout};
use crate::log::{Health, WriteAheadLog};
use crate::memory::MemoryBudget;
use crate::metrics::Stats;
use crate::protocol::Refusal;
use crate::rpc::{Outbox, ReplyHandle};

pub struct ShardContext {
    pub id: CoreId,
    pub layout: Layout,
    pub config: Arc<Config>,
    pub shared: Arc<Shared>,
    pub memory: Rc<MemoryBudget>,
    pub stats: Stats,
    pub log: CommitLog<PendingOutput>,
    /// Its messages leave after the log frame of the same step is written, but even if that write fails.
    pub outbox: Outbox<ShardMessage>,
}

impl ShardContext {
    pub fn new(id: CoreId, config: Arc<Config>, shared: Arc<Shared>, wal: Option<WriteAheadLog>) -> Self {
        Self {
            id,
            layout: shared.layout,
            memory: Rc::new(MemoryBudget::new(shared.memory_totals.clone(), config.limits.max_memory)),
            stats: Stats::default(),
            log: CommitLog::new(wal, config.storage.sync),
            outbox: Outbox::new(shared.layout),
            config,
            shared,
        }
    }

    #[inline]
    pub fn get_now(&self) -> Instant {
        self.shared.clock.now()
    }

    #[inline]
    pub fn send_message(&mut self, destination: CoreId, message: impl Into<ShardMessage>) {
        self.outbox.push_message(destination, message.into());
    }

    /// Sends a message to every shard but this one.
    pub fn broadcast_message<M: Into<ShardMessage>>(&mut self, mut create_message: impl FnMut() -> M) {
        let own_id = self.id;
        self.layout
            .cores()
            .filter(|&shard| shard != own_id)
            .for_each(|shard| self.send_message(shard, create_message()));
    }

    /// Sends a response that confirms no stored change, in order with this shard's other messages.
    pub fn send_response<T: Send + 'static>(&mut self, reply: ReplyHandle<T>, value: T) {
        let (caller, response) = reply.create_response(value);
        self.send_message(caller, ShardMessage::Response(response));
    }

    /// Sends `result` once the changes made so far have the given `durability`, or an error if the log fails first.
    /// Later messages may overtake it. An `Err` confirms nothing, and is sent at once.
    pub fn send_response_after_commit<T: Send + 'static, E: From<StorageError> + Send + 'static>(
        &mut self,
        reply: ReplyHandle<Result<T, E>>,
        result: Result<T, E>,
        durability: Durability,
    ) {
        let Ok(value) = result else { return self.send_response(reply, result) };
        let create_response = |commit: Result<(), _>| reply.create_response(commit.map(|()| value).map_err(E::from));
        self.log.defer_output(PendingOutput::Response(Box::new(create_response)), durability);
    }

    /// Checks that the log can record a removal. It can on a full disk, in space that is reserved for that.
    #[inline(always)]
    pub fn check_log_writable(&self) -> Result<(), Refusal> {
        if self.log.get_health() == Health::Failed { Err(Refusal::DiskFailed) } else { Ok(()) }
    }

    /// Checks that the disk can take more from producers.
    #[inline(always)]
    pub fn check_disk_space(&mut self) -> Result<(), Refusal> {
        if self.log.get_health() == Health::Ok {
            return Ok(());
        }
        std::hint::cold_path();
        self.reserve_log_space();
        check_health(self.log.get_health())
    }

    /// Checks that the disk can take more from producers, as `shard` last reported it.
    pub fn check_disk_space_of(&self, shard: CoreId) -> Result<(), Refusal> {
        check_health(self.shared.get_health(shard))
    }

    /// Checks that a producer may store `bytes` more.
    #[inline(always)]
    pub fn check_capacity(&mut self, bytes: usize) -> Result<(), Refusal> {
        if self.memory.has_room(bytes) { self.check_disk_space() } else { Err(Refusal::OutOfMemory) }
    }

    pub fn reserve_log_space(&mut self) {
        self.log.reserve_space(|| self.shared.get_live_bytes(), || self.shared.clock.now());
    }
}

fn check_health(health: Health) -> Result<(), Refusal> {
    match health {
        Health::Ok => Ok(()),
        Health::Full => Err(Refusal::DiskFull),
        Health::Failed => Err(Refusal::DiskFailed),
    }
}

impl From<StorageError> for Refusal {
    fn from(_: StorageError) -> Self {
        Self::DiskFailed
    }
}
