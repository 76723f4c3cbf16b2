//! A data folder in use: opening it, and the steps that change its manifest.

use std::io;
use std::sync::Arc;

use super::manifest::{Generation, Kind, ListedFile, MANIFEST};
use super::recovery::{OnDamage, Progress, Recovered, recover};
use super::{Disk, FrameWriter, LogError, Manifest, WriteAheadLog};
use crate::layout::Layout;

/// Its methods block, so a running server calls them away from the cores.
pub struct Store {
    pub disk: Arc<dyn Disk>,
    pub manifest: Manifest,
    layout: Layout,
    /// Never reused, as a step that seemed to fail may have listed its files all the same.
    next_number: u64,
}

impl Store {
    /// Recovers the folder, cuts off any torn tails, and begins a journal for each core.
    pub fn open(
        disk: Arc<dyn Disk>,
        layout: Layout,
        single_pass_bytes_max: usize,
        progress: Progress<'_>,
    ) -> Result<(Store, Recovered, Vec<WriteAheadLog>), LogError> {
        let found = Manifest::load(&*disk, MANIFEST)?;
        let recovered = recover(&*disk, found.clone(), layout, OnDamage::Refuse, single_pass_bytes_max, progress)?;
        recovered.findings.iter().for_each(|finding| tracing::warn!("{finding}"));

        // What a killed process wrote may not have reached the disk, and from now on it is relied upon.
        for ((name, before), (_, after)) in found.named_files().zip(recovered.manifest.named_files()) {
            if let (None, Some(length)) = (before.length, after.length) {
                let seal = || disk.open(&name).and_then(|file| file.truncate(length).and_then(|()| file.sync()));
                seal().map_err(LogError::at(&disk.path(&name)))?;
            }
        }

        let mut store = Store::new(disk, recovered.manifest.clone(), layout);
        let is_empty = |generation: &Generation| generation.files.iter().all(|listed| listed.length == Some(0));
        store.manifest.generations.retain(|generation| !is_empty(generation));
        // The manifest that was read may itself be unsynced, and still need the files that it no longer lists.
        let cleanup = store.disk.sync().and_then(|()| found.remove_unlisted(&*store.disk));
        let writers: Vec<_> = match cleanup.and_then(|()| store.begin_logs()) {
            Ok(writers) => writers.into_iter().map(Some).collect(),
            Err(error) if matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) => {
                tracing::error!(%error, "no room for a new log: refusing producers until there is");
                layout.cores().map(|_| None).collect()
            }
            Err(error) => return Err(LogError::at(&store.disk.path(""))(error)),
        };
        let journals = writers.into_iter().map(|writer| WriteAheadLog::new(store.disk.clone(), writer)).collect();
        Ok((store, recovered, journals))
    }

    /// Lists the length of every log, once all have been closed, so that one which later loses its end is noticed.
    pub fn seal(disk: &dyn Disk) -> Result<(), LogError> {
        let mut manifest = Manifest::load(disk, MANIFEST)?;
        for generation in &mut manifest.generations {
            let length =
                |(name, listed): (String, &ListedFile)| listed.length.map_or_else(|| disk.open(&name)?.len(), Ok);
            let lengths: io::Result<Vec<_>> = generation.named_files().map(length).collect();
            generation.seal(lengths.map_err(LogError::at(&disk.path("")))?);
        }
        manifest.save(disk).map_err(LogError::at(&disk.path(MANIFEST)))
    }

    pub fn new(disk: Arc<dyn Disk>, manifest: Manifest, layout: Layout) -> Store {
        Store { disk, next_number: manifest.next_number(), manifest, layout }
    }

    fn create(&mut self, kind: Kind) -> io::Result<(Generation, Vec<FrameWriter>)> {
        self.next_number += 1;
        let created = Generation::create(&*self.disk, self.next_number - 1, kind, self.layout.core_count());
        created.inspect_err(|_| self.discard(self.next_number - 1))
    }

    /// Removes the files of a generation that no manifest has listed.
    pub fn discard(&self, number: u64) {
        let is_part = |name: &String| super::manifest::parse_file_name(name).is_some_and(|it| it.0 == number);
        // What cannot be removed now goes after the next checkpoint.
        self.disk.list().into_iter().flatten().filter(is_part).for_each(|name| _ = self.disk.remove(&name));
    }

    /// Settles which manifest is on disk after a step that failed, and removes what that step left behind.
    pub fn remove_obsolete_files(&self) -> io::Result<()> {
        self.manifest.save(&*self.disk)?;
        self.manifest.remove_unlisted(&*self.disk)
    }

    /// Makes and lists a new log file for each core.
    pub fn begin_logs(&mut self) -> io::Result<Vec<FrameWriter>> {
        let (generation, writers) = self.create(Kind::Log)?;
        let mut manifest = self.manifest.clone();
        manifest.generations.push(generation);
        manifest.save(&*self.disk)?;
        self.manifest = manifest;
        Ok(writers)
    }

    /// Makes the files for a checkpoint, which count only once it is finished.
    pub fn begin_checkpoint(&mut self) -> io::Result<(Generation, Vec<FrameWriter>)> {
        self.create(Kind::Checkpoint)
    }

    /// Puts a checkpoint, whose files are synced, in the place of all but the newest `logs_kept` generations.
    pub fn finish_checkpoint(&mut self, checkpoint: Generation, logs_kept: usize) -> io::Result<()> {
        let kept = &self.manifest.generations[self.manifest.generations.len() - logs_kept..];
        let manifest = Manifest { generations: [&[checkpoint], kept].concat() };
        manifest.save(&*self.disk)?;
        self.manifest = manifest;
        self.manifest.remove_unlisted(&*self.disk)
    }

    pub fn size(&self) -> u64 {
        let length_of = |name: &str| self.disk.open(name).and_then(|file| file.len()).unwrap_or(0);
        self.manifest.named_files().map(|(name, listed)| listed.length.unwrap_or_else(|| length_of(&name))).sum()
    }
}
