//! Reads a data directory back into memory: generation by generation, with a thread for each file. It writes nothing.
//!
//! A job is logged by its producer's core and removed by its owner's. So a log that may not fit in memory is read twice:
//! the first pass collects the tombstones, and the second loads only the jobs that have none.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use super::manifest::{Generation, ListedFile};
use super::replay::{QueueReplay, ReplayError};
use super::{Disk, FrameReader, LogError, Manifest, Record, records};
use crate::job::{self, JobId};
use crate::layout::Layout;
use crate::queue::Queues;

const PROGRESS_EVERY: Duration = Duration::from_millis(200);

/// Told the bytes read so far, and the bytes in all.
pub type Progress<'a> = &'a mut dyn FnMut(u64, u64);

/// What to do about damage that a crash cannot explain.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum OnDamage {
    Refuse,
    /// Note the loss, and go on from the next whole frame.
    Skip,
}

pub struct Recovered {
    /// The manifest, with each file sealed at the length that counts.
    pub manifest: Manifest,
    /// One partition for each core of the layout that was asked for.
    pub queues: Vec<Queues>,
    pub jobs: job::Recovered,
    pub findings: Vec<Finding>,
}

/// Something in a file that was not replayed.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Finding {
    #[error(
        "{}: dropped a torn tail of {bytes} bytes at offset {offset}{}",
        path.display(),
        if *is_blank { ", all zeros, such as the log writes ahead of its end" } else { "" }
    )]
    TornTail { path: PathBuf, offset: u64, bytes: u64, is_blank: bool },
    #[error("{}: at offset {offset}, {what}", path.display())]
    Loss { path: PathBuf, offset: u64, what: String },
}

impl Finding {
    pub fn is_loss(&self) -> bool {
        matches!(self, Finding::Loss { .. })
    }
}

enum Pass {
    CollectTombstones,
    /// With the sorted result of the other pass, if it was run.
    Replay(Arc<[JobId]>),
}

/// What one thread carries from its file in one generation to its file in the next.
#[derive(Default)]
struct ReplayState {
    queues: QueueReplay,
    jobs: job::Replay,
    tombstones: Vec<JobId>,
    findings: Vec<Finding>,
    /// The last file lost its end, so the next one, which follows from that end, cannot count.
    was_cut: bool,
}

/// Makes two passes if the files are larger than `single_pass_bytes_max`.
pub fn recover(
    disk: &dyn Disk,
    mut manifest: Manifest,
    layout: Layout,
    on_damage: OnDamage,
    single_pass_bytes_max: usize,
    progress: Progress<'_>,
) -> Result<Recovered, LogError> {
    let length_of = |(name, _): (String, _)| disk.open(&name).and_then(|file| file.len()).unwrap_or(0);
    let file_bytes: u64 = manifest.named_files().map(length_of).sum();
    let has_two_passes = file_bytes > single_pass_bytes_max as u64;
    let progress = &mut |read_bytes| progress(read_bytes, file_bytes * (1 + u64::from(has_two_passes)));
    let mut reading = Reading { disk, on_damage, pass: Pass::CollectTombstones, bytes_read: AtomicU64::new(0) };
    let mut tombstones = Vec::new();
    if has_two_passes {
        let states = reading.read_generations(&mut manifest.clone(), progress)?;
        tombstones.extend(states.into_iter().flat_map(|state| state.tombstones));
        tombstones.sort_unstable();
    }
    reading.pass = Pass::Replay(tombstones.into());
    let mut states = reading.read_generations(&mut manifest, progress)?;

    let queues = states.iter_mut().map(|state| std::mem::take(&mut state.queues)).collect();
    let queues = QueueReplay::partition_by_shard(queues, layout).into_iter().map(QueueReplay::finish).collect();
    let mut all = ReplayState::default();
    states.into_iter().for_each(|state| all.merge_state(state));
    let jobs = all.jobs.finish().map_err(|error| LogError::damaged(&disk.path(""), 0, error.to_string()))?;
    Ok(Recovered { manifest, queues, jobs, findings: all.findings })
}

impl ReplayState {
    fn new(pass: &Pass) -> Self {
        match pass {
            Pass::CollectTombstones => Self::default(),
            Pass::Replay(ids) => Self { jobs: job::Replay::with_tombstones(ids.clone()), ..Self::default() },
        }
    }

    /// Takes over all that `other` gathered, but for its queues.
    fn merge_state(&mut self, other: ReplayState) {
        self.findings.extend(other.findings);
        self.tombstones.extend(other.tombstones);
        self.jobs.merge(other.jobs);
    }

    /// Applies one record, or says what is wrong with it.
    fn apply(&mut self, record: Record<'_>, pass: &Pass) -> Result<(), ReplayError> {
        match (record, pass) {
            (Record::EndOfFile, _) => self.was_cut = false,
            (Record::Queue { .. }, Pass::CollectTombstones) => {}
            (Record::Queue { name, change }, Pass::Replay(_)) => self.queues.apply(name, change)?,
            (Record::Jobs(records), Pass::CollectTombstones) => {
                job::collect_tombstones(records, &mut self.tombstones).map_err(|_| ReplayError::Malformed)?;
            }
            (Record::Jobs(records), Pass::Replay(_)) => self.jobs.read(records).map_err(|_| ReplayError::Malformed)?,
        }
        Ok(())
    }
}

struct Reading<'a> {
    disk: &'a dyn Disk,
    on_damage: OnDamage,
    pass: Pass,
    bytes_read: AtomicU64,
}

impl Reading<'_> {
    /// Makes one pass, and seals each file in `manifest` at the length that counts.
    fn read_generations(
        &self,
        manifest: &mut Manifest,
        progress: &mut dyn FnMut(u64),
    ) -> Result<Vec<ReplayState>, LogError> {
        let mut states: Vec<ReplayState> = Vec::new();
        for generation in &mut manifest.generations {
            let queues = states.iter_mut().map(|state| std::mem::take(&mut state.queues)).collect();
            let partitions = QueueReplay::partition_by_shard(queues, Layout::new(generation.files.len()));
            states.resize_with(states.len().max(partitions.len()), || ReplayState::new(&self.pass));
            states.iter_mut().zip(partitions).for_each(|(state, queues)| state.queues = queues);
            let lengths = self.read_generation(generation, &mut states, progress)?;
            generation.seal(lengths);
            // States beyond this generation's have no queues now, and must not count towards the next partitioning.
            let surplus = states.split_off(generation.files.len());
            surplus.into_iter().for_each(|state| states[0].merge_state(state));
        }
        Ok(states)
    }

    /// Gives the length of each file that counts.
    fn read_generation(
        &self,
        generation: &Generation,
        states: &mut [ReplayState],
        progress: &mut dyn FnMut(u64),
    ) -> Result<Vec<u64>, LogError> {
        std::thread::scope(|scope| {
            let (running, all_ended) = mpsc::channel::<()>();
            let start = |((name, listed), state): ((String, _), _)| {
                let running = running.clone();
                scope.spawn(move || (self.read_file(&name, listed, state), drop(running)).0)
            };
            let threads: Vec<_> = generation.named_files().zip(states).map(start).collect();
            drop(running);
            while all_ended.recv_timeout(PROGRESS_EVERY) == Err(RecvTimeoutError::Timeout) {
                progress(self.bytes_read.load(Ordering::Relaxed));
            }
            threads.into_iter().map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
        })
    }

    fn read_file(&self, name: &str, listed: &ListedFile, state: &mut ReplayState) -> Result<u64, LogError> {
        let path = self.disk.path(name);
        let lose = |state: &mut ReplayState, offset, what: String| match self.on_damage {
            OnDamage::Refuse => Err(LogError::damaged(&path, offset, what)),
            OnDamage::Skip => {
                state.findings.push(Finding::Loss { path: path.clone(), offset, what });
                Ok(())
            }
        };
        let follows_cut = std::mem::replace(&mut state.was_cut, listed.length.is_none());
        let file = match self.disk.open(name) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                state.was_cut = false;
                return lose(state, 0, "the file is missing".into()).map(|()| 0);
            }
            opened => opened.map_err(LogError::at(&path))?,
        };
        let actual = file.len().map_err(LogError::at(&path))?;
        let length = listed.length.unwrap_or(actual).min(actual);
        let mut reader = FrameReader::new(&*file, listed.salt, length);
        let mut is_droppable = follows_cut;
        if follows_cut && reader.was_synced_beyond(0).map_err(LogError::at(&path))? {
            lose(state, 0, "the log before this one has lost its end".into())?;
            is_droppable = false;
        }

        let mut offset = 0;
        while offset < length && !is_droppable {
            if let Some(frame) = reader.frame_at(offset).map_err(LogError::at(&path))? {
                for record in records(frame.body) {
                    if let Err(error) =
                        record.map_err(|_| ReplayError::Malformed).and_then(|it| state.apply(it, &self.pass))
                    {
                        lose(state, offset, error.to_string())?;
                    }
                }
                offset += frame.size();
                self.bytes_read.fetch_add(frame.size(), Ordering::Relaxed);
            } else if listed.length.is_some() || reader.was_synced_beyond(offset).map_err(LogError::at(&path))? {
                let next = reader.find_frame(offset).map_err(LogError::at(&path))?.unwrap_or(length);
                lose(state, offset, format!("{} bytes do not match their checksum", next - offset))?;
                offset = next;
            } else {
                break;
            }
        }

        match listed.length {
            Some(listed) if listed > actual => lose(state, actual, format!("{} bytes are cut off", listed - actual))?,
            _ if offset < actual => {
                let mut tail = FrameReader::new(&*file, listed.salt, actual);
                let is_blank = tail.is_blank_from(offset).map_err(LogError::at(&path))?;
                state.findings.push(Finding::TornTail { path, offset, bytes: actual - offset, is_blank });
            }
            _ => {}
        }
        Ok(offset)
    }
}
