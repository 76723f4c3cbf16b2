//! One wal alone, with enough small syncs in one file that it writes zeros ahead of its end.

use std::sync::Arc;

use super::{Crash, SimulatedDisk, seeds};
use crate::commit::{CommitLog, Durability, StorageError};
use crate::config::SyncMode;
use crate::layout::Layout;
use crate::log::{Archive, Change, Disk, Health, Record, Recovered, Store, WriteAheadLog};

fn open(disk: &Arc<SimulatedDisk>) -> (Store, Recovered, WriteAheadLog) {
    let (store, recovered, mut logs) = Store::open(disk.clone(), Layout::new(1), 0, &mut |_, _| ()).unwrap();
    (store, recovered, logs.remove(0))
}

fn messages(recovered: &Recovered) -> u64 {
    recovered.queues[0].totals().messages
}

fn send(wal: &mut WriteAheadLog, number: u64) {
    let change = Change::Messages { head: 0, first: number, count: 1, packed: b"\x02\0\0\0hi" };
    wal.frame.put(Record::Queue { name: b"q", change });
    wal.flush_frame();
}

fn sync(wal: &mut WriteAheadLog) {
    let request = wal.start_sync().unwrap();
    wal.finish_sync(&request, &request.run_sync());
}

/// Gives the count of messages sent.
fn send_until_zeros_lie_ahead(disk: &SimulatedDisk, wal: &mut WriteAheadLog) -> u64 {
    let log = disk.list().unwrap().into_iter().find(|name| name.ends_with(".log")).unwrap();
    let has_zeros = |&number: &u64| {
        send(wal, number);
        sync(wal);
        disk.open(&log).unwrap().len().ok() > wal.get_file_length()
    };
    (0..100).find(has_zeros).expect("small syncs bring zeros") + 1
}

#[test]
fn frames_written_over_zeros_outlast_a_crash_once_they_are_synced() {
    for seed in seeds() {
        let (mut random, disk) = (fastrand::Rng::with_seed(seed), Arc::default());
        let (_, _, mut wal) = open(&disk);
        let mut sent = send_until_zeros_lie_ahead(&disk, &mut wal);
        let mut synced = sent;
        disk.crash_after(random.usize(..300));
        while !disk.has_crashed() {
            send(&mut wal, sent);
            sent += 1;
            if random.bool() {
                sync(&mut wal);
                synced = if disk.has_crashed() { synced } else { sent };
            }
        }
        for (crash, promised) in [(Crash::Kill, sent - 1), (Crash::PowerCut, synced)] {
            let (_, recovered, _) = open(&Arc::new(disk.after(crash, &mut random)));
            assert!((promised..=sent).contains(&messages(&recovered)), "seed {seed}");
        }
    }
}

/// Both list a file's own length as final, so zeros left in it would later be taken for damage.
#[test]
fn a_backup_and_a_clean_stop_during_a_checkpoint_leave_the_zeros_out() {
    let disk = Arc::default();
    let (mut store, _, mut wal) = open(&disk);
    let sent = send_until_zeros_lie_ahead(&disk, &mut wal);
    wal.end_file();
    wal.start_file(store.begin_logs().unwrap().remove(0));
    send(&mut wal, sent);
    sync(&mut wal);

    let mut archive = Archive::of(&store, Vec::from_iter(wal.get_file_length())).unwrap();
    let backup: Vec<_> =
        std::iter::from_fn(|| archive.read_piece().ok().filter(|it| !it.is_empty())).flatten().collect();
    let directory = tempfile::tempdir().unwrap();
    let restored = crate::log::offline::restore(&backup[..], "backup".as_ref(), directory.path(), &mut |_, _| ());
    assert_eq!(restored.unwrap().messages, sent + 1);

    wal.close().unwrap();
    Store::seal(&*disk).unwrap();
    assert_eq!(messages(&open(&disk).1), sent + 1);
}

#[test]
fn a_stop_is_not_clean_if_a_sync_failed_while_the_core_was_ending() {
    let disk = Arc::<SimulatedDisk>::default();
    let (_, _, mut wal) = open(&disk);
    send(&mut wal, 0);
    disk.set_failing(true);
    assert!(wal.start_sync().unwrap().run_sync().is_err());
    disk.set_failing(false);
    assert!(wal.close().is_err());
}

#[test]
fn a_file_that_refuses_its_zeros_has_failed() {
    let disk = Arc::<SimulatedDisk>::default();
    let (_, _, mut wal) = open(&disk);
    (0..100).for_each(|number| send(&mut wal, number));
    sync(&mut wal);
    send(&mut wal, 100);
    disk.set_failing(true);
    assert!(wal.start_sync().is_none());
    assert_eq!(wal.get_health(), Health::Failed);
}

#[test]
fn output_waiting_for_a_file_that_fails_at_rotation_gets_a_storage_error() {
    let disk = Arc::<SimulatedDisk>::default();
    let (mut store, _, mut wal) = open(&disk);
    send(&mut wal, 0);
    let mut log = CommitLog::new(Some(wal), SyncMode::Always);
    log.defer_output("reply", Durability::Configured);
    log.commit_frame();
    assert_eq!(log.pop_released(), None);

    let next_file = store.begin_logs().unwrap().remove(0);
    disk.set_failing(true);
    log.rotate_file(next_file);
    disk.set_failing(false);
    let request = log.start_sync().unwrap();
    log.finish_sync(&request, &request.run_sync());
    assert_eq!(log.pop_released(), Some(("reply", Err(StorageError))));
}
