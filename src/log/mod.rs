//! What is kept on disk, and how it is written and read back. `docs/durability.md` describes the format.
//!
//! Each shard appends [`Frame`]s of [`Record`]s to its own file through a [`WriteAheadLog`]. The [`Manifest`] lists the
//! files in generations, and a checkpoint replaces the older ones with a snapshot of the live state.

mod archive;
mod disk;
mod frame;
mod manifest;
#[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "only the command line works offline"))]
pub mod offline;
mod record;
mod recovery;
mod replay;
mod snapshot;
mod store;
mod wal;

use std::io;
use std::path::{Path, PathBuf};

pub use archive::Archive;
pub use disk::{Disk, File, Folder};
pub use frame::{Frame, FrameReader, FrameWriter};
pub use manifest::Manifest;
pub use record::{Change, Record, records};
pub use recovery::{Progress, Recovered};
pub use replay::QueueReplay;
pub use snapshot::QueueSnapshot;
pub use store::Store;
pub use wal::{Health, LogSequenceNumber, SyncRequest, WriteAheadLog};

/// Why a data folder cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LogError {
    /// The operating system refused.
    #[error("{}: {source}", path.display())]
    Io {
        /// The file or folder.
        path: PathBuf,
        /// What the operating system said.
        source: io::Error,
    },
    /// Another process holds the folder's lock.
    #[error("{} is in use by another ringpost; stop it, or choose another folder with --data-dir", .0.display())]
    InUse(PathBuf),
    /// There is nothing to verify or repair.
    #[error("{} holds no Ringpost data; name the folder with --data-dir", .0.display())]
    NoData(PathBuf),
    /// A restore would overwrite something.
    #[error("{} already holds data; restore into an empty folder, named with --data-dir", .0.display())]
    NotEmpty(PathBuf),
    /// A later release wrote the data.
    #[error("{} has format {format}, but this ringpost reads format {}; use a newer one", path.display(), manifest::FORMAT)]
    UnknownFormat {
        /// The manifest.
        path: PathBuf,
        /// The version that it states.
        format: u32,
    },
    /// Data that had reached the disk is no longer as it was written.
    #[error("{} is damaged at offset {offset}: {what}", path.display())]
    Damaged {
        /// The file.
        path: PathBuf,
        /// Where the damage begins.
        offset: u64,
        /// What is wrong there.
        what: String,
    },
}

impl LogError {
    pub(crate) fn at(path: &Path) -> impl FnOnce(io::Error) -> LogError {
        |source| LogError::Io { path: path.into(), source }
    }

    fn damaged(path: &Path, offset: u64, what: impl Into<String>) -> LogError {
        LogError::Damaged { path: path.into(), offset, what: what.into() }
    }
}
