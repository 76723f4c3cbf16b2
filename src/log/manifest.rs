//! The list of the folder's files. A file is listed before it is used, so that a missing one is noticed.
//!
//! The manifest is three lines: the format version, the list as JSON, and a checksum of the two.

use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Disk, FrameWriter, LogError};

pub const FORMAT: u32 = 1;
pub const MANIFEST: &str = "manifest";
/// Read only by a repair, which could not check a single frame without the salts.
pub const MANIFEST_COPY: &str = "manifest.copy";
const NEXT_MANIFEST: &str = "manifest.next";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    /// In the order of replay: at most one checkpoint, then logs.
    pub generations: Vec<Generation>,
}

/// Files that were written side by side. Of `n` files, the `i`th has the queues whose slot is `i` modulo `n`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Generation {
    pub number: u64,
    pub kind: Kind,
    pub files: Vec<ListedFile>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Checkpoint,
    Log,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ListedFile {
    pub salt: u64,
    /// Known once the file is synced and will grow no more.
    pub length: Option<u64>,
}

impl Generation {
    /// Makes the empty files of a generation.
    pub fn create(disk: &dyn Disk, number: u64, kind: Kind, files: usize) -> io::Result<(Self, Vec<FrameWriter>)> {
        let files = (0..files).map(|_| ListedFile { salt: fastrand::u64(..), length: None }).collect();
        let generation = Generation { number, kind, files };
        let create = |(name, listed): (String, &ListedFile)| Ok(FrameWriter::new(disk.create(&name)?, listed.salt));
        let writers = generation.named_files().map(create).collect::<io::Result<_>>()?;
        disk.sync()?;
        Ok((generation, writers))
    }

    pub fn named_files(&self) -> impl Iterator<Item = (String, &ListedFile)> {
        let extension = if self.kind == Kind::Log { "log" } else { "checkpoint" };
        let name = move |index| format!("{:08}-{index}.{extension}", self.number);
        self.files.iter().enumerate().map(move |(index, listed)| (name(index), listed))
    }

    pub fn seal(&mut self, lengths: impl IntoIterator<Item = u64>) {
        self.files.iter_mut().zip(lengths).for_each(|(listed, length)| listed.length = Some(length));
    }
}

/// The generation, index and kind of a file, if its name is one that Ringpost gives.
pub fn parse_file_name(name: &str) -> Option<(u64, usize, Kind)> {
    let ((number, rest), kind) = match name.split_once('.')? {
        (stem, "log") => (stem.split_once('-')?, Kind::Log),
        (stem, "checkpoint") => (stem.split_once('-')?, Kind::Checkpoint),
        _ => return None,
    };
    Some((number.parse().ok().filter(|_| number.len() >= 8)?, rest.parse().ok()?, kind))
}

impl Manifest {
    pub fn next_number(&self) -> u64 {
        self.generations.iter().map(|generation| generation.number).max().unwrap_or(0) + 1
    }

    pub fn named_files(&self) -> impl Iterator<Item = (String, &ListedFile)> {
        self.generations.iter().flat_map(Generation::named_files)
    }

    pub fn encode(&self) -> String {
        let list = serde_json::to_string(self).expect("a manifest is plain data");
        let covered = format!("ringpost format {FORMAT}\n{list}\n");
        format!("{covered}{:08x}\n", crc32fast::hash(covered.as_bytes()))
    }

    pub fn decode(bytes: &[u8], path: &Path) -> Result<Manifest, LogError> {
        let damaged = || LogError::damaged(path, 0, "the manifest does not match its checksum");
        let mut lines = bytes.split(|&byte| byte == b'\n');
        let format = lines.next().and_then(|line| str::from_utf8(line.strip_prefix(b"ringpost format ")?).ok());
        match format.and_then(|format| format.parse().ok()).ok_or_else(damaged)? {
            FORMAT => {}
            format => return Err(LogError::UnknownFormat { path: path.into(), format }),
        }
        let manifest: Manifest = lines.next().and_then(|list| serde_json::from_slice(list).ok()).ok_or_else(damaged)?;
        let is_dealable =
            manifest.generations.iter().all(|it| (1..=crate::layout::SLOTS.into()).contains(&it.files.len()));
        if is_dealable && manifest.encode().as_bytes() == bytes { Ok(manifest) } else { Err(damaged()) }
    }

    /// Reads the manifest. A folder without data has an empty one.
    pub fn load(disk: &dyn Disk, name: &str) -> Result<Manifest, LogError> {
        let path = disk.path(name);
        let read = |name| {
            let file = disk.open(name)?;
            let mut bytes = vec![0; file.len()? as usize];
            file.read_exact_at(&mut bytes, 0).map(|()| bytes)
        };
        match read(name) {
            Ok(bytes) => Manifest::decode(&bytes, &path),
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(LogError::at(&path)(error)),
            Err(_) => {
                // A crash during the very first start leaves empty files, and nothing else does.
                let names = disk.list().map_err(LogError::at(&path))?;
                let has_data = |name: &String| disk.open(name).and_then(|file| file.len()).is_ok_and(|len| len > 0);
                match names.iter().filter(|name| parse_file_name(name).is_some()).any(has_data) {
                    true => Err(LogError::damaged(&path, 0, "the file is missing")),
                    false => Ok(Manifest::default()),
                }
            }
        }
    }

    /// Replaces the manifest in one step.
    pub fn save(&self, disk: &dyn Disk) -> io::Result<()> {
        for name in [MANIFEST_COPY, MANIFEST] {
            let file = disk.create(NEXT_MANIFEST)?;
            file.write_all_at(self.encode().as_bytes(), 0)?;
            file.sync()?;
            disk.rename(NEXT_MANIFEST, name)?;
        }
        disk.sync()
    }

    /// Removes the data files that this manifest, which must be the saved one, does not list.
    pub fn remove_unlisted(&self, disk: &dyn Disk) -> io::Result<()> {
        let listed: hashbrown::HashSet<_> = self.named_files().map(|(name, _)| name).collect();
        let is_unlisted = |name: &&String| parse_file_name(name).is_some() && !listed.contains(*name);
        disk.list()?.iter().filter(is_unlisted).try_for_each(|name| disk.remove(name))
    }
}
