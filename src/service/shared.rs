//! All that the shards have in common: counts for the server-wide limits, and handles. None of it is broker state.

use std::sync::Arc;
use std::sync::atomic::{AtomicI32, AtomicU8, AtomicU64, AtomicUsize, Ordering};
use std::time::Instant;

use crate::clock::Clock;
use crate::job::Counters;
use crate::jq::Jq;
use crate::layout::{CoreId, Layout, SLOTS};
use crate::log::Health;
use crate::memory::MemoryTotals;
use crate::rpc::Interconnect;
use crate::runtime::BlockingWorker;

pub struct Shared {
    pub layout: Layout,
    pub clock: Arc<dyn Clock>,
    pub started: Instant,
    pub interconnect: Arc<Interconnect>,
    pub queue_count: AtomicUsize,
    /// Pattern subscriptions and bindings.
    pub pattern_count: AtomicUsize,
    pub backup_count: AtomicUsize,
    pub log_bytes: AtomicU64,
    pub memory_totals: Arc<MemoryTotals>,
    /// By slot, the subscriptions by name. At 0, a publisher need not ask the slot's owner.
    pub(super) subscription_counts: Box<[AtomicI32]>,
    pub job_counters: Arc<Counters>,
    pub jq: Jq,
    /// Decodes the requests that would block an event loop for too long.
    pub decoder: BlockingWorker,
    storage: Box<[StorageGauges]>,
}

/// What one shard last reported about its log.
#[derive(Default)]
#[repr(align(128))]
struct StorageGauges {
    /// About what a checkpoint of the shard would write.
    live_bytes: AtomicU64,
    health: AtomicU8,
}

impl Shared {
    pub fn new(layout: Layout, clock: Arc<dyn Clock>, jq: Jq, decoder: BlockingWorker) -> Arc<Self> {
        Arc::new(Self {
            layout,
            started: clock.now(),
            clock,
            interconnect: Interconnect::new(layout),
            queue_count: 0.into(),
            pattern_count: 0.into(),
            backup_count: 0.into(),
            log_bytes: 0.into(),
            memory_totals: Arc::default(),
            subscription_counts: (0..SLOTS).map(|_| 0.into()).collect(),
            job_counters: Arc::default(),
            jq,
            decoder,
            storage: layout.cores().map(|_| Default::default()).collect(),
        })
    }

    pub fn set_live_bytes(&self, shard: CoreId, live_bytes: usize) {
        self.storage[shard.index()].live_bytes.store(live_bytes as u64, Ordering::Relaxed);
    }

    pub fn get_live_bytes(&self) -> u64 {
        self.storage.iter().map(|gauges| gauges.live_bytes.load(Ordering::Relaxed)).sum()
    }

    pub fn set_health(&self, shard: CoreId, health: Health) {
        self.storage[shard.index()].health.store(health as u8, Ordering::Relaxed);
    }

    pub fn get_health(&self, shard: CoreId) -> Health {
        let discriminant = self.storage[shard.index()].health.load(Ordering::Relaxed);
        [Health::Ok, Health::Full, Health::Failed][usize::from(discriminant)]
    }

    pub fn get_worst_health(&self) -> Health {
        self.layout.cores().map(|shard| self.get_health(shard)).max().unwrap_or_default()
    }
}

/// Adds one to a server-wide `count` unless it has reached `limit`, and returns whether it did.
pub fn try_increment(count: &AtomicUsize, limit: usize) -> bool {
    count.try_update(Ordering::Relaxed, Ordering::Relaxed, |value| (value < limit).then_some(value + 1)).is_ok()
}
