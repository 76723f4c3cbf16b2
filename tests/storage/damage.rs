//! A torn tail is dropped without help. Real damage stops the start, and `repair` saves the rest.

use std::fs;
use std::path::Path;

use crate::support::{Finished, Server, Setup, seeded_rng};
use crate::{files, sample};

fn offline(setup: &Setup, subcommand: &str) -> Finished {
    setup.run([subcommand, "--data-dir", "data"])
}

/// A server killed before any sync, with a frame for each of `first`, `second` and `last`.
fn killed_with_unsynced_tail() -> Server {
    let mut server = Setup::new().cores(1).set("storage.sync_interval", "1h").start();
    server.connect().converse(&[("send q first", "+OK"), ("send q second", "+OK"), ("send q last", "+OK")]);
    server.kill();
    server
}

#[test]
fn a_last_frame_cut_at_any_byte_is_dropped_and_every_whole_frame_is_kept() {
    let mut server = killed_with_unsynced_tail();
    let folder = server.data_dir();
    let (log, second) = files::find(&folder, "second");
    let (last_frame, before) = (second + "second".len(), files::snapshot(&folder));
    for length in last_frame + 1..fs::read(&log).unwrap().len() {
        files::put_back(&folder, &before);
        files::edit(&log, |bytes| bytes.truncate(length));
        server.restart();
        let (name, dropped) = (files::name(&log), length - last_frame);
        server.wait_for_log(&format!("{name}: dropped a torn tail of {dropped} bytes at offset {last_frame}"));
        assert_eq!(server.connect().drain("q"), ["first", "second"]);
        server.kill();
    }
}

#[test]
fn zeros_or_garbage_after_the_last_frame_are_dropped_once_and_for_all() {
    let mut rng = seeded_rng();
    for tail in [vec![0; 5], vec![0; 100_000], (0..5000).map(|_| rng.u8(..)).collect()] {
        let mut server = killed_with_unsynced_tail();
        files::edit(&files::find(&server.data_dir(), "last").0, |bytes| bytes.extend(&tail));
        offline(server.setup(), "verify").succeeded().saying("torn tail");
        server.restart();
        server.wait_for_log(&format!("dropped a torn tail of {} bytes", tail.len()));
        assert_eq!(server.logs().contains("all zeros"), tail.iter().all(|&byte| byte == 0));
        assert_eq!(server.connect().ask("send q after"), "+OK");

        server.restart();
        assert_eq!(server.connect().drain("q"), ["first", "second", "last", "after"]);
        server.stop();
        assert!(!server.logs().contains("torn"));
    }
}

#[test]
fn the_zeros_that_small_syncs_write_ahead_are_dropped_and_named_after_a_crash() {
    let mut server = Setup::new().cores(1).set("storage.sync", "always").start();
    let bodies: Vec<_> = (0..200).map(|n| format!("message-{n}")).collect();
    let mut client = server.connect();
    bodies.iter().for_each(|body| assert_eq!(client.ask(format!("send q {body}")), "+OK"));
    server.kill();
    assert!(fs::read(files::find(&server.data_dir(), "message-199").0).unwrap().ends_with(&[0; 20]));

    server.restart();
    server.wait_for_log("all zeros, such as the log writes ahead");
    assert_eq!(server.connect().drain("q"), bodies);
}

/// A cleanly stopped server: the sample in a checkpoint, and after it five messages on the queue `late`.
fn stopped_with_checkpoint_and_log() -> Setup {
    let mut server = Setup::new().set("storage.checkpoint_garbage", "64KiB").start();
    sample::store(&server);
    server.connect().force_checkpoint();
    server.stop();
    server.restart_with(|setup| setup.set("storage.checkpoint_garbage", "1GiB"));
    let mut client = server.connect();
    (0..5).for_each(|n| assert_eq!(client.ask(format!("send late late-{n}")), "+OK"));
    server.stop();
    server.setup().clone()
}

/// Checks that a start and `verify` both name the damaged file and change nothing, and that `repair` keeps the
/// originals. Gives a server on the repaired folder, and what `repair` printed.
#[track_caller]
fn refuse_then_repair(setup: &Setup, damaged: &Path) -> (Server, Finished) {
    let before = files::snapshot(&setup.data_dir());
    setup.refused().saying(files::name(damaged)).saying("offset").saying("ringpost repair");
    offline(setup, "verify").failed().saying(files::name(damaged));
    assert!(files::snapshot(&setup.data_dir()) == before, "a refused folder was changed");

    let report = offline(setup, "repair").succeeded().saying(files::name(damaged));
    let everywhere = files::snapshot(setup.dir());
    for (name, bytes) in &before {
        assert!(everywhere.values().any(|kept| kept == bytes), "the original {} is gone", name.display());
    }
    offline(setup, "verify").succeeded();
    (setup.start(), report)
}

#[test]
fn a_flipped_bit_anywhere_in_a_log_costs_only_its_own_frame() {
    for lost in [0, 2, 4] {
        let setup = stopped_with_checkpoint_and_log();
        let (log, offset) = files::find(&setup.data_dir(), &format!("late-{lost}"));
        files::edit(&log, |bytes| bytes[offset] ^= 1);
        let (server, _) = refuse_then_repair(&setup, &log);
        sample::assert_stored(&server);
        let kept: Vec<_> = (0..5).filter(|&n| n != lost).map(|n| format!("late-{n}")).collect();
        assert_eq!(server.connect().drain("late"), kept);
    }
}

#[test]
fn repair_names_the_queue_that_lost_messages() {
    let setup = stopped_with_checkpoint_and_log();
    let (log, offset) = files::find(&setup.data_dir(), "late-2");
    files::edit(&log, |bytes| bytes[offset] ^= 0x80);
    refuse_then_repair(&setup, &log).1.saying("queue late lacks 1 message");
}

#[test]
fn a_missing_or_shortened_log_is_noticed() {
    let damages: [fn(&Path, usize); 3] = [
        |log, _| fs::remove_file(log).unwrap(),
        |log, _| fs::write(log, "").unwrap(),
        |log, offset| files::edit(log, |bytes| bytes.truncate(offset)),
    ];
    for damage in damages {
        let setup = stopped_with_checkpoint_and_log();
        let (log, offset) = files::find(&setup.data_dir(), "late-0");
        damage(&log, offset);
        let (server, _) = refuse_then_repair(&setup, &log);
        sample::assert_stored(&server);
    }
}

#[test]
fn a_damaged_checkpoint_is_noticed_and_the_log_after_it_is_saved() {
    let setup = stopped_with_checkpoint_and_log();
    let (checkpoint, offset) = files::find(&setup.data_dir(), "message 05 of queue 03");
    assert!(files::name(&checkpoint).ends_with(".checkpoint"));
    files::edit(&checkpoint, |bytes| bytes[offset] ^= 4);
    let (server, _) = refuse_then_repair(&setup, &checkpoint);
    assert_eq!(server.connect().ask("len late"), "+5");
}

#[test]
fn a_missing_or_damaged_manifest_costs_no_data() {
    let damages: [fn(&Path); 2] =
        [|manifest| fs::remove_file(manifest).unwrap(), |manifest| files::edit(manifest, |bytes| bytes[60] ^= 1)];
    for damage in damages {
        let setup = stopped_with_checkpoint_and_log();
        let manifest = setup.data_dir().join("manifest");
        damage(&manifest);
        let (server, _) = refuse_then_repair(&setup, &manifest);
        sample::assert_stored(&server);
        assert_eq!(server.connect().ask("len late"), "+5");
    }
}

#[test]
fn damage_to_what_a_killed_server_had_synced_is_not_taken_for_a_torn_tail() {
    let mut server = Setup::new().cores(1).start();
    assert_eq!(server.connect().ask("send q precious"), "+OK");
    let (log, offset) = files::find(&server.data_dir(), "precious");
    let end = (offset + "precious".len()) as u64;
    crate::support::wait_until("the idle log vouches for its sync", || log.metadata().unwrap().len() > end);
    server.kill();
    files::edit(&log, |bytes| bytes[offset] ^= 1);
    server.setup().refused().saying(files::name(&log));
}

#[test]
fn verify_notices_a_flipped_bit_wherever_it_is() {
    let mut rng = seeded_rng();
    let setup = stopped_with_checkpoint_and_log();
    let mut whole = files::snapshot(&setup.data_dir());
    // Only a repair reads the spare manifest.
    whole.remove(Path::new("manifest.copy"));
    for (name, bytes) in whole.iter().filter(|(_, bytes)| !bytes.is_empty()).cycle().take(60) {
        let (path, offset) = (setup.data_dir().join(name), rng.usize(..bytes.len()));
        println!("{} at {offset}", name.display());
        files::edit(&path, |bytes| bytes[offset] ^= 1 << rng.u8(..8));
        offline(&setup, "verify").failed().saying(files::name(&path));
        fs::write(path, bytes).unwrap();
    }
}

#[test]
fn verify_and_repair_leave_a_sound_folder_as_it_is() {
    let setup = stopped_with_checkpoint_and_log();
    let before = files::snapshot(setup.dir());
    offline(&setup, "verify").succeeded();
    offline(&setup, "repair").succeeded();
    assert!(files::snapshot(setup.dir()) == before);
}
