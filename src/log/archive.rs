//! A backup: a manifest in which every file is sealed, followed by those files' bytes in the order listed.

use std::collections::VecDeque;
use std::io::{self, BufRead, Read};
use std::path::Path;
use std::sync::Arc;

use super::{Disk, File, LogError, Manifest, Store};

const MANIFEST_BYTES_MAX: u64 = 16 << 20;
const COPY_BYTES: u64 = 256 * 1024;

/// The files are held open, so a checkpoint may remove them while a slow reader is still being served.
pub struct Archive {
    manifest: io::Cursor<String>,
    /// Each with the part of it that has yet to be read.
    files: VecDeque<(Arc<dyn File>, std::ops::Range<u64>)>,
    pub size: u64,
}

impl Archive {
    /// The store's files as they are now, given the lengths of those that the cores are still writing.
    pub fn of(store: &Store, newest_lengths: Vec<u64>) -> io::Result<Archive> {
        let mut manifest = store.manifest.clone();
        let mut newest_lengths = Some(newest_lengths);
        let mut files = VecDeque::new();
        for generation in manifest.generations.iter_mut().rev() {
            let opened: Vec<_> =
                generation.named_files().map(|(name, _)| store.disk.open(&name)).collect::<Result<_, _>>()?;
            let actual = || opened.iter().map(|file| file.len()).collect();
            let lengths: Vec<u64> = newest_lengths.take().map_or_else(actual, Ok)?;
            generation.seal(lengths.iter().copied());
            opened.into_iter().zip(lengths).rev().for_each(|(file, length)| files.push_front((file, 0..length)));
        }
        let manifest = manifest.encode();
        let size = manifest.len() as u64 + files.iter().map(|(_, unread)| unread.end).sum::<u64>();
        Ok(Archive { manifest: io::Cursor::new(manifest), files, size })
    }

    /// The next bytes, or none at the end. It blocks.
    pub fn read_piece(&mut self) -> io::Result<Vec<u8>> {
        let mut piece = Vec::new();
        if self.manifest.read_to_end(&mut piece)? > 0 {
            return Ok(piece);
        }
        while self.files.pop_front_if(|(_, unread)| unread.is_empty()).is_some() {}
        if let Some((file, unread)) = self.files.front_mut() {
            piece.resize((unread.end - unread.start).min(COPY_BYTES) as usize, 0);
            file.read_exact_at(&mut piece, unread.start)?;
            unread.start += piece.len() as u64;
        }
        Ok(piece)
    }
}

/// Copies an archive's files into a folder, and gives the manifest that would make them count.
pub fn unpack(mut archive: impl BufRead, source: &Path, disk: &dyn Disk) -> Result<Manifest, LogError> {
    let mut header = Vec::new();
    for _ in 0..3 {
        archive.by_ref().take(MANIFEST_BYTES_MAX).read_until(b'\n', &mut header).map_err(LogError::at(source))?;
    }
    let manifest = Manifest::decode(&header, source)?;
    let (mut position, mut buffer) = (header.len() as u64, vec![0; COPY_BYTES as usize]);
    for (name, listed) in manifest.named_files() {
        let path = disk.path(&name);
        let length = listed.length.ok_or_else(|| LogError::damaged(source, 0, "it is not a backup"))?;
        let file = disk.create(&name).map_err(LogError::at(&path))?;
        for offset in (0..length).step_by(buffer.len()) {
            let piece = &mut buffer[..(length - offset).min(COPY_BYTES) as usize];
            archive.read_exact(piece).map_err(|error| match error.kind() {
                io::ErrorKind::UnexpectedEof => LogError::damaged(source, position, "the backup is cut short"),
                _ => LogError::at(source)(error),
            })?;
            file.write_all_at(piece, offset).map_err(LogError::at(&path))?;
            position += piece.len() as u64;
        }
        file.sync().map_err(LogError::at(&path))?;
    }
    match archive.fill_buf().map_err(LogError::at(source))? {
        [] => Ok(manifest),
        _ => Err(LogError::damaged(source, position, "there are bytes after the end of the backup")),
    }
}
