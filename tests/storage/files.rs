//! Looking at a data folder from outside.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The contents of every file under a folder, by relative path.
pub type Snapshot = BTreeMap<PathBuf, Vec<u8>>;

/// Every file under `folder`, in order.
pub fn all(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = entries.flat_map(|path| if path.is_dir() { all(&path) } else { vec![path] }).collect();
    files.sort();
    files
}

/// The files of one kind: `log` or `checkpoint`.
pub fn of_kind(folder: &Path, kind: &str) -> Vec<PathBuf> {
    all(folder).into_iter().filter(|path| path.extension().is_some_and(|extension| extension == kind)).collect()
}

pub fn name(path: &Path) -> &str {
    path.file_name().unwrap().to_str().unwrap()
}

pub fn snapshot(folder: &Path) -> Snapshot {
    all(folder).into_iter().map(|path| (path.strip_prefix(folder).unwrap().into(), fs::read(path).unwrap())).collect()
}

/// Makes `folder` hold exactly what the snapshot does.
pub fn put_back(folder: &Path, snapshot: &Snapshot) {
    all(folder).into_iter().for_each(|path| fs::remove_file(path).unwrap());
    snapshot.iter().for_each(|(path, bytes)| fs::write(folder.join(path), bytes).unwrap());
}

/// The first file that holds `text`, and where in it.
pub fn find(folder: &Path, text: &str) -> (PathBuf, usize) {
    let offset_in = |path: &PathBuf| memchr::memmem::find(&fs::read(path).unwrap(), text.as_bytes());
    all(folder).into_iter().find_map(|path| offset_in(&path).map(|offset| (path, offset))).unwrap()
}

pub fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

/// The space that a folder takes on disk, while a server may be deleting files in it.
pub fn disk_bytes(folder: &Path) -> u64 {
    all(folder).iter().filter_map(|path| path.metadata().ok()).map(|metadata| metadata.blocks() * 512).sum()
}
