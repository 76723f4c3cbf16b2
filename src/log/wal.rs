//! One shard's write-ahead log: the current frame, the current file, and the written and synced positions.
//!
//! A file is never reused after a failed write or fsync. All changes are then refused until a checkpoint
//! has rewritten everything from memory.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::{Disk, File, Frame, FrameWriter, Record};

/// Space preallocated beyond the log's end, so that removals can be logged while the disk is full.
const RESERVE_BYTES: u64 = 1 << 20;
/// Free space to leave beyond the size of a checkpoint.
const MARGIN_BYTES: u64 = 2 << 20;
/// The longest zero fill beyond the log's end. It is less than `RESERVE_BYTES`.
const ZERO_FILL_BYTES_MAX: u64 = 256 << 10;
/// A zero fill doubles the bytes written, so it must cover at least this many fsyncs.
const SYNCS_PER_ZERO_FILL_MIN: u64 = 8;
const FULL_DISK_RETRY_INTERVAL: Duration = Duration::from_millis(50);

/// A count of the frames that a log has written.
#[derive(Debug, Clone, Copy, Default, PartialEq, PartialOrd)]
pub struct LogSequenceNumber(u64);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    #[default]
    Ok,
    /// More data would leave too little space for a checkpoint.
    Full,
    /// A write or fsync failed, so the files may lack changes that are applied in memory.
    Failed,
}

pub struct WriteAheadLog {
    disk: Arc<dyn Disk>,
    pub frame: Frame,
    /// `None` from a failure until the next checkpoint begins.
    current: Option<CurrentFile>,
    /// Earlier files that are not yet synced to their ends.
    retired: Vec<FrameWriter>,
    written_lsn: LogSequenceNumber,
    synced_lsn: LogSequenceNumber,
    health: Health,
    next_space_check: Option<Instant>,
    /// Set from a failed fsync until `finish_sync` gets its result, which a stopping shard may never deliver.
    has_unreported_failure: Arc<AtomicBool>,
}

struct CurrentFile {
    writer: FrameWriter,
    synced_bytes: u64,
    /// The synced length in the header of the last frame.
    marked_bytes: u64,
    reserved_bytes: u64,
    /// The end offset of the zero fill.
    zeroed_bytes: u64,
}

/// An fsync to run on a blocking worker.
pub struct SyncRequest {
    /// Oldest first, so that a file is never synced before its predecessor.
    retired: Vec<FrameWriter>,
    current: Arc<dyn File>,
    lsn: LogSequenceNumber,
    length: u64,
    has_failed: Arc<AtomicBool>,
}

impl SyncRequest {
    pub fn run_sync(&self) -> io::Result<()> {
        let result = self.retired.iter().try_for_each(FrameWriter::finish).and_then(|()| self.current.sync());
        result.inspect_err(|_| self.has_failed.store(true, Ordering::Relaxed))
    }
}

impl WriteAheadLog {
    /// If `writer` is `None`, as when the disk is too full to create a file, the log starts as [`Health::Failed`].
    pub fn new(disk: Arc<dyn Disk>, writer: Option<FrameWriter>) -> WriteAheadLog {
        WriteAheadLog {
            disk,
            frame: Frame::default(),
            health: if writer.is_some() { Health::Ok } else { Health::Failed },
            current: writer.map(CurrentFile::new),
            retired: Vec::new(),
            written_lsn: LogSequenceNumber::default(),
            synced_lsn: LogSequenceNumber::default(),
            next_space_check: None,
            has_unreported_failure: Arc::default(),
        }
    }

    #[inline]
    pub fn get_health(&self) -> Health {
        self.health
    }

    /// Whether there is a current file. Without one, frames are discarded.
    pub fn has_file(&self) -> bool {
        self.current.is_some()
    }

    pub fn get_file_length(&self) -> Option<u64> {
        self.current.as_ref().map(|current| current.writer.length())
    }

    pub fn get_written_lsn(&self) -> LogSequenceNumber {
        self.written_lsn
    }

    pub fn get_synced_lsn(&self) -> LogSequenceNumber {
        self.synced_lsn
    }

    /// Writes the current frame and advances the written LSN, unless the frame is empty. It does not fsync.
    pub fn flush_frame(&mut self) {
        if self.frame.body_bytes() > 0 {
            self.write_frame();
            self.written_lsn.0 += 1;
        }
    }

    /// Records a new synced length in an empty frame, so that recovery treats damage before it as corruption.
    pub fn write_sync_marker(&mut self) {
        let has_unmarked_sync =
            self.current.as_ref().is_some_and(|current| current.synced_bytes > current.marked_bytes);
        if has_unmarked_sync && self.frame.body_bytes() == 0 {
            self.write_frame();
        }
    }

    fn write_frame(&mut self) {
        let Some(current) = &mut self.current else { return self.frame.clear() };
        // After a failure the previous file is incomplete, and a synced length of 0 lets recovery discard this one.
        current.marked_bytes = if self.health == Health::Failed { 0 } else { current.synced_bytes };
        if let Err(error) = current.writer.write(&mut self.frame, current.marked_bytes) {
            self.frame.clear();
            self.mark_failed(&error);
        }
    }

    /// Whether [`WriteAheadLog::reserve_space`] has to extend the preallocation.
    #[inline]
    pub fn needs_space(&self) -> bool {
        self.current.as_ref().is_some_and(|current| current.writer.length() + RESERVE_BYTES > current.reserved_bytes)
    }

    /// Preallocates space beyond the log's end, provided that a checkpoint of `live_bytes` would still fit.
    pub fn reserve_space(&mut self, live_bytes: u64, now: Instant) {
        let is_due = self.needs_space() && self.next_space_check.is_none_or(|due| now >= due);
        let Some(current) = self.current.as_mut().filter(|_| is_due) else { return };
        let length = current.writer.length();
        let end = length + RESERVE_BYTES + (length / 16).clamp(256 << 10, 8 << 20);
        let start = current.reserved_bytes.max(length);
        // The first preallocation is made even if a checkpoint would not fit, because removals need it.
        let checkpoint_fits =
            self.disk.free_bytes().is_ok_and(|free_bytes| free_bytes >= live_bytes + MARGIN_BYTES + end - start);
        let is_reserved = (checkpoint_fits || start == 0) && current.writer.file.reserve(start, end - start).is_ok();
        if is_reserved {
            current.reserved_bytes = if checkpoint_fits { end } else { RESERVE_BYTES - 1 };
        }
        let health = if checkpoint_fits && is_reserved { Health::Ok } else { Health::Full };
        self.next_space_check = (health == Health::Full).then(|| now + FULL_DISK_RETRY_INTERVAL);
        match (self.health, health) {
            (Health::Ok, Health::Full) => tracing::warn!("the disk is nearly full: refusing producers"),
            (Health::Full, Health::Ok) => tracing::info!("the disk has room again"),
            _ => return,
        }
        self.health = health;
    }

    /// Writes the last frame of the current file. [`WriteAheadLog::start_file`] must follow.
    pub fn end_file(&mut self) {
        self.frame.put(Record::EndOfFile);
        self.flush_frame();
    }

    /// Continues the log in the file of `writer`.
    pub fn start_file(&mut self, writer: FrameWriter) {
        self.retired.extend(self.current.replace(CurrentFile::new(writer)).map(|old| old.writer));
        self.next_space_check = None;
    }

    /// To be called when a checkpoint has replaced every file before the current one.
    pub fn clear_failure(&mut self) {
        if self.health == Health::Failed && self.has_file() {
            self.health = Health::Ok;
            self.current.iter_mut().for_each(|current| current.reserved_bytes = 0);
        }
    }

    /// Syncs the log, writes a sync marker, and frees the preallocation. It blocks, so the shard must have stopped.
    pub fn close(mut self) -> io::Result<()> {
        if self.has_unreported_failure.load(Ordering::Relaxed) {
            self.mark_failed(&io::Error::other("its last sync failed"));
        }
        self.flush_frame();
        if let Some(request) = self.start_sync() {
            self.finish_sync(&request, &request.run_sync());
        }
        self.write_sync_marker();
        let Some(CurrentFile { writer, .. }) = self.current.filter(|_| self.health != Health::Failed) else {
            return Err(io::Error::other("the log could not be written, so unconfirmed changes may be lost"));
        };
        writer.finish()
    }

    pub fn has_unsynced_frames(&self) -> bool {
        self.has_file() && self.written_lsn > self.synced_lsn
    }

    /// Returns the fsync of all written frames, or `None` if there is no file or the zero fill fails.
    pub fn start_sync(&mut self) -> Option<SyncRequest> {
        if self.health == Health::Ok
            && let Err(error) = self.current.as_mut()?.extend_zero_fill()
        {
            self.mark_failed(&error);
        }
        let writer = &self.current.as_ref()?.writer;
        Some(SyncRequest {
            retired: std::mem::take(&mut self.retired),
            current: writer.file.clone(),
            lsn: self.written_lsn,
            length: writer.length(),
            has_failed: self.has_unreported_failure.clone(),
        })
    }

    pub fn finish_sync(&mut self, request: &SyncRequest, result: &io::Result<()>) {
        if let Err(error) = result {
            self.has_unreported_failure.store(false, Ordering::Relaxed);
            return self.mark_failed(error);
        }
        self.synced_lsn = request.lsn;
        if let Some(current) = &mut self.current
            && Arc::ptr_eq(&request.current, &current.writer.file)
        {
            current.synced_bytes = request.length;
        }
    }

    fn mark_failed(&mut self, error: &io::Error) {
        tracing::error!(%error, "the log cannot be written: refusing changes until a checkpoint succeeds");
        self.health = Health::Failed;
        self.current = None;
        self.retired.clear();
    }
}

impl CurrentFile {
    fn new(writer: FrameWriter) -> CurrentFile {
        CurrentFile { writer, synced_bytes: 0, marked_bytes: 0, reserved_bytes: 0, zeroed_bytes: 0 }
    }

    /// An fsync of overwritten blocks updates no file length or extent map, and is up to twice as fast.
    fn extend_zero_fill(&mut self) -> io::Result<()> {
        let length = self.writer.length();
        // Proportional to `length`, so that the fill is a small part of the data directory.
        let (unsynced_bytes, fill_bytes) = (length - self.synced_bytes, (length / 4).min(ZERO_FILL_BYTES_MAX));
        if self.zeroed_bytes < length + unsynced_bytes
            && (1..=fill_bytes / SYNCS_PER_ZERO_FILL_MIN).contains(&unsynced_bytes)
        {
            let start = self.zeroed_bytes.max(length);
            self.writer.file.write_all_at(&vec![0; fill_bytes as usize], start)?;
            self.zeroed_bytes = start + fill_bytes;
        }
        Ok(())
    }
}
