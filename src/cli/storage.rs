//! `ringpost verify`, `repair` and `restore`, which work on a data folder that no server has open.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;
use std::process::ExitCode;

use super::{Outcome, SettingFlags, counted, progress};
use crate::log::offline::{self, Contents};

pub(super) fn verify(settings: &SettingFlags) -> Outcome {
    let folder = settings.load()?.storage.data_dir;
    let contents = offline::verify(&folder, &mut reading_progress())?;
    contents.findings.iter().for_each(|finding| println!("{finding}"));
    if contents.is_damaged() {
        return Err(
            format!("{} is damaged; `ringpost repair` would save {}", folder.display(), describe(&contents)).into()
        );
    }
    println!("{} is sound, and holds {}", folder.display(), describe(&contents));
    Ok(ExitCode::SUCCESS)
}

pub(super) fn repair(settings: &SettingFlags) -> Outcome {
    let folder = settings.load()?.storage.data_dir;
    let (contents, originals) = offline::repair(&folder, &mut reading_progress())?;
    let Some(originals) = originals else {
        println!("{} needs no repair, and holds {}", folder.display(), describe(&contents));
        return Ok(ExitCode::SUCCESS);
    };
    contents.findings.iter().for_each(|finding| println!("lost: {finding}"));
    println!("saved {}; the files as they were are in {}", describe(&contents), originals.display());
    Ok(ExitCode::SUCCESS)
}

pub(super) fn restore(backup: &Path, settings: &SettingFlags) -> Outcome {
    let folder = settings.load()?.storage.data_dir;
    let file = File::open(backup).map_err(|error| format!("{}: {error}", backup.display()))?;
    let copying = BufReader::new(progress::bytes("copying", Some(file.metadata()?.len())).wrap_read(file));
    let contents = offline::restore(copying, backup, &folder, &mut reading_progress())?;
    println!("restored {} to {}", describe(&contents), folder.display());
    Ok(ExitCode::SUCCESS)
}

fn describe(contents: &Contents) -> String {
    let (messages, queues) = (counted(contents.messages, "message"), counted(contents.queues as u64, "queue"));
    format!("{messages} in {queues}, and {}", counted(contents.jobs as u64, "job"))
}

fn reading_progress() -> impl FnMut(u64, u64) {
    let mut bar = None;
    move |read, all| bar.get_or_insert_with(|| progress::bytes("checking", Some(all))).set_position(read)
}
