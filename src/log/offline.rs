//! What is done to a data folder while no server has it: verifying, repairing and restoring.

use std::fs;
use std::io::{self, BufRead};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::manifest::{MANIFEST, MANIFEST_COPY, parse_file_name};
use super::recovery::{Finding, OnDamage, recover};
use super::{Disk, Folder, Frame, LogError, Manifest, Progress, QueueSnapshot, Record, Recovered, Store, archive};
use crate::layout::Layout;

/// These commands have no `limits.max_memory`, so they always make two passes, which use less memory.
const SINGLE_PASS_BYTES_MAX: usize = 0;

/// What a folder holds, and what is wrong with it.
pub struct Contents {
    pub queues: usize,
    pub messages: u64,
    pub jobs: usize,
    pub findings: Vec<Finding>,
}

impl Contents {
    fn of(recovered: Recovered) -> Contents {
        let queues = recovered.queues.iter().map(|share| share.table().len()).sum();
        let messages = recovered.queues.iter().map(|share| share.totals().messages).sum();
        Contents { queues, messages, jobs: recovered.jobs.jobs.len(), findings: recovered.findings }
    }

    /// Whether a server would refuse the folder. A torn tail is no damage.
    pub fn is_damaged(&self) -> bool {
        self.findings.iter().any(Finding::is_loss)
    }
}

/// Reads all that can be read, going on past any damage.
fn salvage(disk: &dyn Disk, progress: Progress<'_>) -> Result<Recovered, LogError> {
    let (manifest, loss) = match Manifest::load(disk, MANIFEST) {
        Err(LogError::Damaged { path, offset, what }) => (
            Manifest::load(disk, MANIFEST_COPY)?,
            Some(Finding::Loss { path, offset, what: what + ", but has a copy" }),
        ),
        loaded => (loaded?, None),
    };
    let newest = manifest.generations.last().ok_or_else(|| LogError::NoData(disk.path("")))?;
    let layout = Layout::new(newest.files.len());
    let mut recovered = recover(disk, manifest, layout, OnDamage::Skip, SINGLE_PASS_BYTES_MAX, progress)?;
    recovered.findings.splice(..0, loss);
    Ok(recovered)
}

pub fn verify(folder: &Path, progress: Progress<'_>) -> Result<Contents, LogError> {
    salvage(&Folder::open(folder)?, progress).map(Contents::of)
}

/// Rewrites a damaged folder from all that can be read. Also gives the folder in which the old files are kept.
pub fn repair(folder: &Path, progress: Progress<'_>) -> Result<(Contents, Option<PathBuf>), LogError> {
    let disk = Arc::new(Folder::open(folder)?);
    let mut recovered = salvage(&*disk, progress)?;
    if !recovered.findings.iter().any(Finding::is_loss) {
        return Ok((Contents::of(recovered), None));
    }
    let originals = keep_originals(&disk).map_err(LogError::at(folder))?;
    rewrite(disk, &mut recovered).map_err(LogError::at(folder))?;
    Ok((Contents::of(recovered), Some(originals)))
}

/// Links every file into a new subfolder, which takes no space.
fn keep_originals(disk: &Folder) -> io::Result<PathBuf> {
    let paths = (1..).map(|number| disk.path(&format!("before-repair-{number}")));
    let originals = paths.into_iter().find(|path| !path.exists()).expect("the numbers never end");
    fs::DirBuilder::new().mode(0o700).create(&originals)?;
    for name in disk.list()?.iter().filter(|name| is_ours(name)) {
        fs::hard_link(disk.path(name), originals.join(name))?;
    }
    fs::File::open(&originals)?.sync_all()?;
    disk.sync()?;
    Ok(originals)
}

fn rewrite(disk: Arc<Folder>, recovered: &mut Recovered) -> io::Result<()> {
    // A file of the same name as a new one would be emptied, and with it its link among the originals.
    recovered.manifest.remove_unlisted(&*disk)?;
    let mut store = Store::new(disk, recovered.manifest.clone(), Layout::new(recovered.queues.len()));
    let (mut generation, mut writers) = store.begin_checkpoint()?;
    recovered.jobs.rewrite(|records| {
        let mut frame = Frame::default();
        frame.put(Record::Jobs(records));
        writers[0].write(&mut frame, 0)
    })?;
    for (queues, writer) in recovered.queues.iter().zip(&mut writers) {
        let (mut snapshot, mut frame, mut is_done) = (QueueSnapshot::default(), Frame::default(), false);
        while !is_done {
            is_done = snapshot.write_slice(queues, &mut frame);
            writer.write(&mut frame, 0)?;
        }
        writer.file.sync()?;
    }
    generation.seal(writers.iter().map(|writer| writer.length()));
    store.finish_checkpoint(generation, 0)
}

/// Fills an empty folder from a backup, which counts only once all of it has been checked.
pub fn restore(
    backup: impl BufRead,
    source: &Path,
    folder: &Path,
    progress: Progress<'_>,
) -> Result<Contents, LogError> {
    let disk = Folder::create(folder)?;
    if disk.list().map_err(LogError::at(folder))?.iter().any(|name| is_ours(name)) {
        return Err(LogError::NotEmpty(folder.into()));
    }
    let checked = archive::unpack(backup, source, &disk).and_then(|manifest| {
        let layout = Layout::new(manifest.generations.last().map_or(1, |newest| newest.files.len()));
        recover(&disk, manifest, layout, OnDamage::Refuse, SINGLE_PASS_BYTES_MAX, progress).map_err(|error| match error
        {
            LogError::Damaged { path, offset, what } => {
                let part = path.file_name().unwrap_or_default().display();
                LogError::damaged(source, offset, format!("in its part {part}, {what}"))
            }
            other => other,
        })
    });
    let recovered = checked.inspect_err(|_| _ = Manifest::default().remove_unlisted(&disk))?;
    disk.sync().and_then(|()| recovered.manifest.save(&disk)).map_err(LogError::at(folder))?;
    Ok(Contents::of(recovered))
}

fn is_ours(name: &str) -> bool {
    [MANIFEST, MANIFEST_COPY].contains(&name) || parse_file_name(name).is_some()
}
