//! Checkpoints, which keep the data directory's size in proportion to the live data, and backups, which build on them.
//!
//! Every shard continues in a new log file, and then serializes its state in slices, which a worker thread writes. When
//! those and the new logs are synced, one rename of the manifest retires all the older files together.

use std::io;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_lite::FutureExt;

use super::Core;
use crate::commit::StorageError;
use crate::layout::CoreId;
use crate::log::{Archive, Frame, FrameWriter, Health, Store};
use crate::metrics::Counter;
use crate::protocol::Refusal;
use crate::rpc::ReplyHandle;
use crate::runtime::BlockingWorker;
use crate::service::AdminRequest;
use crate::service::job::JobMessage;

const CHECK_INTERVAL: Duration = Duration::from_millis(250);
const RETRY_DELAY_MAX: Duration = Duration::from_secs(8);
/// Periodic syncs keep a checkpoint from accumulating dirty pages, behind which the logs' own syncs would wait.
const SYNC_INTERVAL_BYTES: u64 = 4 << 20;
/// Each start adds a generation, and recovery opens every one.
const GENERATIONS_MAX: usize = 16;

pub type BackupReply = ReplyHandle<Result<Archive, Refusal>>;

/// The one task that changes the data directory's manifest. It runs on [`CheckpointCoordinator::SHARD`].
pub struct CheckpointCoordinator {
    core: Core,
    worker: BlockingWorker,
    /// Locked only by the worker's thread.
    store: Arc<Mutex<Store>>,
    /// The last attempt failed, and may have left files behind.
    may_have_orphans: bool,
}

impl CheckpointCoordinator {
    pub const SHARD: CoreId = CoreId(0);

    pub fn new(core: Core, worker: BlockingWorker, store: Store) -> Self {
        Self { core, worker, store: Arc::new(Mutex::new(store)), may_have_orphans: false }
    }

    pub async fn run_checkpoints(mut self, backup_requests: flume::Receiver<BackupReply>) {
        let mut delay = Duration::ZERO;
        loop {
            let timer = async {
                self.core.sleep(delay).await;
                None
            };
            let backup_reply = async { backup_requests.recv_async().await.ok() }.or(timer).await;
            let has_failed = self.is_due(backup_reply.is_some()).await && self.run_checkpoint().await.is_err();
            delay = if has_failed { (delay * 2).clamp(CHECK_INTERVAL, RETRY_DELAY_MAX) } else { CHECK_INTERVAL };
            if let Some(reply) = backup_reply {
                let archive = self.create_archive().await;
                self.core.with_context(|context| context.send_response(reply, archive));
            }
        }
    }

    async fn with_store<R: Send + 'static>(&self, step: impl FnOnce(&mut Store) -> R + Send + 'static) -> R {
        let store = self.store.clone();
        self.worker.run_task(move || step(&mut store.lock().expect("a panic ends the process"))).await
    }

    async fn is_due(&self, is_requested: bool) -> bool {
        let measure = |store: &mut Store| (store.size(), store.disk.free_bytes(), store.manifest.generations.len());
        let (log_bytes, free_bytes, generation_count) = self.with_store(measure).await;
        let shared = self.core.get_shared();
        shared.log_bytes.store(log_bytes, Ordering::Relaxed);
        let (live_bytes, health) = (shared.get_live_bytes(), shared.get_worst_health());
        let configured_garbage = self.core.get_config().storage.checkpoint_garbage * shared.layout.core_count();
        let garbage_bytes_max = match health {
            Health::Ok => live_bytes.max(configured_garbage as u64),
            Health::Full | Health::Failed => (live_bytes / 4).max(256 << 10),
        };
        let is_needed = log_bytes.saturating_sub(live_bytes) > garbage_bytes_max
            || health == Health::Failed
            || generation_count > GENERATIONS_MAX;
        (is_requested || is_needed) && free_bytes.is_ok_and(|free_bytes| free_bytes > live_bytes + (256 << 10))
    }

    async fn run_checkpoint(&mut self) -> io::Result<()> {
        let started_at = self.core.get_now();
        let result = self.write_checkpoint().await;
        self.may_have_orphans = result.is_err();
        match &result {
            Ok(()) => {
                let bytes = self.with_store(|store| store.size()).await;
                self.core.get_shared().log_bytes.store(bytes, Ordering::Relaxed);
                self.core.with_stats(|stats| stats.add_count(Counter::Checkpoints, 1));
                tracing::debug!(bytes, took = ?self.core.get_now() - started_at, "checkpoint finished");
            }
            Err(error) => tracing::error!(%error, "a checkpoint failed; it will be tried again"),
        }
        result
    }

    async fn write_checkpoint(&self) -> io::Result<()> {
        if self.may_have_orphans {
            self.with_store(|store| store.remove_obsolete_files()).await?;
        }
        let mut writers = self.with_store(Store::begin_logs).await?.into_iter();
        let write_latches = self.core.call_all_shards(JobMessage::PrepareRotation).await;
        let rotate_log =
            |reply| AdminRequest::RotateLog(writers.next().expect("there is a file for each shard"), reply);
        self.core.call_all_shards(rotate_log).await;
        // A snapshot finds a job in the older files only once it has reached its owner.
        for latch in write_latches {
            latch.wait_until_open().await;
        }

        let (mut generation, writers) = self.with_store(Store::begin_checkpoint).await?;
        let generation_number = generation.number;
        match self.write_snapshots(writers).await {
            Ok(file_lengths) => generation.seal(file_lengths),
            Err(error) => {
                self.with_store(move |store| store.discard(generation_number)).await;
                return Err(error);
            }
        }
        self.with_store(|store| store.finish_checkpoint(generation, 1)).await?;
        self.core.call_all_shards(AdminRequest::ClearLogFailure).await;
        Ok(())
    }

    /// Returns the length of each file, once all are synced.
    async fn write_snapshots(&self, writers: Vec<FrameWriter>) -> io::Result<Vec<u64>> {
        let mut file_lengths = Vec::new();
        for (shard, mut writer) in self.core.get_layout().cores().zip(writers) {
            let request_slice = |frame| self.core.call_shard(shard, |it| AdminRequest::WriteSnapshotSlice(frame, it));
            let (mut spare_frame, mut synced_bytes) = (Frame::default(), 0);
            let mut next_slice = Some(request_slice(Frame::default()));
            while let Some(slice) = next_slice {
                let (mut frame, is_last) = slice.await;
                // The shard fills the next slice while this one is written.
                next_slice = (!is_last).then(|| request_slice(spare_frame));
                let write_slice = move || {
                    if frame.body_bytes() > 0 {
                        writer.write(&mut frame, 0)?;
                    }
                    if is_last || writer.length() - synced_bytes >= SYNC_INTERVAL_BYTES {
                        writer.file.sync()?;
                        synced_bytes = writer.length();
                    }
                    io::Result::Ok((writer, frame, synced_bytes))
                };
                (writer, spare_frame, synced_bytes) = self.worker.run_task(write_slice).await?;
            }
            file_lengths.push(writer.length());
        }
        // A slice may include changes from after the rotation, so the logs that record them must be synced.
        self.sync_logs().await.map_err(|StorageError| io::Error::other("a log could not be synced"))?;
        Ok(file_lengths)
    }

    /// Returns the length of each shard's log file, up to which it is now synced.
    async fn sync_logs(&self) -> Result<Vec<u64>, StorageError> {
        self.core.call_all_shards(AdminRequest::SyncLog).await.into_iter().collect()
    }

    async fn create_archive(&self) -> Result<Archive, Refusal> {
        let file_lengths = self.sync_logs().await?;
        if self.core.get_shared().get_worst_health() == Health::Failed {
            return Err(Refusal::DiskFailed);
        }
        let archive = self.with_store(|store| Archive::of(store, file_lengths)).await;
        archive.map_err(|error| Refusal::Invalid(format!("cannot read the data directory: {error}")))
    }
}
