//! The data folder, behind traits so that tests can lose unsynced bytes, fill the disk and slow it down.

use std::fs::{self, DirBuilder, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::FallocateFlags;
use rustix::io::Errno;

use super::LogError;

/// One flat folder. A change to its names lasts only once it is synced.
pub trait Disk: Send + Sync {
    /// Where a file is, for messages.
    fn path(&self, name: &str) -> PathBuf;
    /// Makes an empty file, in place of any of that name.
    fn create(&self, name: &str) -> io::Result<Arc<dyn File>>;
    fn open(&self, name: &str) -> io::Result<Arc<dyn File>>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    fn list(&self) -> io::Result<Vec<String>>;
    fn sync(&self) -> io::Result<()>;
    fn free_bytes(&self) -> io::Result<u64>;
}

pub trait File: Send + Sync {
    fn len(&self) -> io::Result<u64>;
    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    /// Sets disk space aside for later writes, without changing the length.
    fn reserve(&self, offset: u64, bytes: u64) -> io::Result<()>;
    /// Cuts the file, and gives back what was reserved beyond the cut.
    fn truncate(&self, length: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
}

/// A real folder, locked against other processes for as long as this lives.
pub struct Folder {
    path: PathBuf,
    handle: fs::File,
}

impl Folder {
    /// Opens the folder, making it if need be.
    pub fn create(path: &Path) -> Result<Folder, LogError> {
        let make = || {
            let missing: Vec<_> =
                std::path::absolute(path)?.ancestors().take_while(|it| !it.exists()).map(Path::to_owned).collect();
            DirBuilder::new().recursive(true).mode(0o700).create(path)?;
            // A new folder's own name must outlast a power cut too.
            missing.iter().filter_map(|made| made.parent()).try_for_each(|parent| fs::File::open(parent)?.sync_all())
        };
        make().map_err(LogError::at(path))?;
        Folder::open(path)
    }

    pub fn open(path: &Path) -> Result<Folder, LogError> {
        let handle = fs::File::open(path).map_err(LogError::at(path))?;
        match handle.try_lock() {
            Ok(()) => Ok(Folder { path: path.into(), handle }),
            Err(TryLockError::WouldBlock) => Err(LogError::InUse(path.into())),
            Err(TryLockError::Error(error)) => Err(LogError::at(path)(error)),
        }
    }
}

impl Disk for Folder {
    fn path(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        let mut options = OpenOptions::new();
        Ok(Arc::new(options.read(true).write(true).create(true).truncate(true).mode(0o600).open(self.path(name))?))
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(OpenOptions::new().read(true).write(true).open(self.path(name))?))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path(from), self.path(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path(name))
    }

    fn list(&self) -> io::Result<Vec<String>> {
        fs::read_dir(&self.path)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn sync(&self) -> io::Result<()> {
        self.handle.sync_all()
    }

    fn free_bytes(&self) -> io::Result<u64> {
        let figures = rustix::fs::fstatvfs(&self.handle)?;
        Ok(figures.f_bavail.saturating_mul(figures.f_frsize))
    }
}

impl File for fs::File {
    fn len(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        FileExt::read_exact_at(self, buffer, offset)
    }

    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        FileExt::write_all_at(self, bytes, offset)
    }

    fn reserve(&self, offset: u64, bytes: u64) -> io::Result<()> {
        match rustix::io::retry_on_intr(|| rustix::fs::fallocate(self, FallocateFlags::KEEP_SIZE, offset, bytes)) {
            // Where space cannot be set aside, the check on free space has to do.
            Ok(()) | Err(Errno::OPNOTSUPP) => Ok(()),
            Err(errno) => Err(errno.into()),
        }
    }

    fn truncate(&self, length: u64) -> io::Result<()> {
        self.set_len(length)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}
