//! Group commit. Every output that confirms a stored change waits here until the write-ahead log holds that change.
//!
//! An output is *unwritten* until the frame with its records is written, then *unsynced* until an fsync covers that
//! frame, and then *released* with the result. If the log fails first, it is released with a [`StorageError`].

use std::collections::VecDeque;
use std::io;
use std::task::Waker;
use std::time::Instant;

use crate::config::SyncMode;
use crate::log::{Frame, FrameWriter, Health, LogSequenceNumber, SyncRequest, WriteAheadLog};

/// A frame is written early at this size, while its bytes are still in the CPU cache.
const FRAME_BYTES_TARGET: usize = 1 << 20;

/// The log could not be written or synced. The change may or may not be stored.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct StorageError;

/// What must hold for the records appended so far before an output is released.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    /// They are synced, or only written with `storage.sync = "interval"`.
    Configured,
    Synced,
    /// They are synced, even if an earlier file has failed. For the checkpoint that clears that failure.
    CurrentFileSynced,
}

/// One shard's write-ahead log, and the outputs of type `T` that wait for it.
pub struct CommitLog<T> {
    /// `None` when storage is off.
    wal: Option<WriteAheadLog>,
    sync_mode: SyncMode,
    unwritten: Vec<(T, Durability)>,
    unsynced: VecDeque<(LogSequenceNumber, T)>,
    released: VecDeque<(T, Result<(), StorageError>)>,
    sync_task: Option<(Waker, SyncTrigger)>,
}

/// What the task that syncs the log is waiting for.
#[derive(Clone, Copy, PartialEq)]
pub enum SyncTrigger {
    UnsyncedFrame,
    WaitingOutput,
}

impl<T> CommitLog<T> {
    pub fn new(wal: Option<WriteAheadLog>, sync_mode: SyncMode) -> Self {
        let (unsynced, released) = Default::default();
        Self { wal, sync_mode, unwritten: Vec::new(), unsynced, released, sync_task: None }
    }

    #[inline]
    pub fn is_enabled(&self) -> bool {
        self.wal.is_some()
    }

    #[inline(always)]
    pub fn get_health(&self) -> Health {
        self.wal.as_ref().map_or(Health::Ok, WriteAheadLog::get_health)
    }

    pub fn get_file_length(&self) -> Option<u64> {
        self.wal.as_ref()?.get_file_length()
    }

    /// Lets `append` add records to the current frame, unless storage is off. A frame is stored whole or not at all.
    #[inline]
    pub fn append_records(&mut self, append: impl FnOnce(&mut Frame)) {
        if let Some(wal) = &mut self.wal {
            append(&mut wal.frame);
        }
    }

    /// Holds `output` until the changes that were made before this call have the given `durability`.
    #[inline]
    pub fn defer_output(&mut self, output: T, durability: Durability) {
        self.unwritten.push((output, durability));
    }

    /// Whether [`CommitLog::commit_frame`] or [`CommitLog::pop_released`] has work to do.
    #[inline]
    pub fn has_pending_work(&self) -> bool {
        !self.unwritten.is_empty() || !self.released.is_empty() || self.get_frame_bytes() > 0
    }

    #[inline]
    pub fn get_frame_bytes(&self) -> usize {
        self.wal.as_ref().map_or(0, |wal| wal.frame.body_bytes())
    }

    /// Whether the current frame should be written once `additional_bytes` are appended to it.
    #[inline]
    pub fn is_frame_large(&self, additional_bytes: usize) -> bool {
        self.is_enabled() && self.get_frame_bytes() + additional_bytes > FRAME_BYTES_TARGET
    }

    /// Writes the current frame. It releases no output, since a service may have changes that it has not appended.
    pub fn write_frame(&mut self) {
        self.wal.iter_mut().for_each(WriteAheadLog::flush_frame);
    }

    /// Writes the current frame, which must hold all changes so far, and advances the outputs that waited for it.
    pub fn commit_frame(&mut self) {
        self.write_frame();
        for (output, durability) in self.unwritten.drain(..) {
            let requires_sync = durability != Durability::Configured || self.sync_mode == SyncMode::Always;
            // After a failure, recovery drops even a new file that is synced, until a checkpoint replaces the old ones.
            let has_failed = |wal: &WriteAheadLog| match durability {
                Durability::CurrentFileSynced => !wal.has_file(),
                _ => wal.get_health() == Health::Failed,
            };
            match &self.wal {
                Some(wal) if has_failed(wal) => self.released.push_back((output, Err(StorageError))),
                Some(wal) if requires_sync && wal.has_unsynced_frames() => {
                    self.unsynced.push_back((wal.get_written_lsn(), output))
                }
                _ => self.released.push_back((output, Ok(()))),
            }
        }
        self.advance_unsynced();
    }

    /// Returns the next output that may leave, with the result of its commit.
    #[inline]
    pub fn pop_released(&mut self) -> Option<(T, Result<(), StorageError>)> {
        self.released.pop_front()
    }

    fn advance_unsynced(&mut self) {
        let Some(wal) = &self.wal else { return };
        let synced = wal.get_synced_lsn();
        while let Some((lsn, output)) = self.unsynced.pop_front_if(|(lsn, _)| *lsn <= synced || !wal.has_file()) {
            self.released.push_back((output, if lsn <= synced { Ok(()) } else { Err(StorageError) }));
        }
        if self.sync_task.as_ref().is_some_and(|(_, trigger)| self.is_triggered(*trigger)) {
            self.sync_task.take().into_iter().for_each(|(waker, _)| waker.wake());
        }
    }

    fn is_triggered(&self, trigger: SyncTrigger) -> bool {
        self.wal.as_ref().is_some_and(WriteAheadLog::has_unsynced_frames)
            && (trigger == SyncTrigger::UnsyncedFrame || !self.unsynced.is_empty())
    }

    /// Returns whether `trigger` holds. If it does not, `waker` is woken when it does.
    pub fn poll_sync_trigger(&mut self, trigger: SyncTrigger, waker: &Waker) -> bool {
        let is_triggered = self.is_triggered(trigger);
        self.sync_task = (!is_triggered).then(|| (waker.clone(), trigger));
        is_triggered
    }

    /// Returns the fsync to run on another thread, or `None` if the log has failed.
    pub fn start_sync(&mut self) -> Option<SyncRequest> {
        let request = self.wal.as_mut()?.start_sync();
        self.advance_unsynced();
        request
    }

    pub fn finish_sync(&mut self, request: &SyncRequest, result: &io::Result<()>) {
        self.wal.iter_mut().for_each(|wal| wal.finish_sync(request, result));
        self.advance_unsynced();
    }

    /// Records in an idle log how far it is synced, so that recovery can tell corruption from a torn tail.
    pub fn write_sync_marker(&mut self) {
        self.wal.iter_mut().for_each(WriteAheadLog::write_sync_marker);
        self.advance_unsynced();
    }

    /// Preallocates space for the log, provided that a checkpoint of `get_live_bytes()` would still fit.
    #[inline]
    pub fn reserve_space(&mut self, get_live_bytes: impl FnOnce() -> u64, get_now: impl FnOnce() -> Instant) {
        if let Some(wal) = self.wal.as_mut().filter(|wal| wal.needs_space()) {
            wal.reserve_space(get_live_bytes(), get_now());
        }
    }

    /// Ends the current file and continues in that of `writer`.
    pub fn rotate_file(&mut self, writer: FrameWriter) {
        self.wal.iter_mut().for_each(WriteAheadLog::end_file);
        // If ending the file failed, the outputs that wait for it must not be released by a sync of the new one.
        self.advance_unsynced();
        if let Some(wal) = &mut self.wal {
            wal.start_file(writer);
        }
    }

    /// To be called when a checkpoint has replaced every file before the current one.
    pub fn clear_failure(&mut self) {
        self.wal.iter_mut().for_each(WriteAheadLog::clear_failure);
    }

    pub fn shrink_buffers(&mut self) {
        self.append_records(Frame::shrink);
    }

    /// Syncs and closes the log. It blocks, so it is for a shard that has stopped.
    pub fn close_log(&mut self) -> io::Result<()> {
        self.wal.take().map_or(Ok(()), WriteAheadLog::close)
    }
}
