//! `ringpost backup` from a running server, and `ringpost restore` into a new folder.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::{Finished, Server, Setup, seeded_rng};
use crate::{files, sample};

/// Runs the client in a directory that is not the server's.
fn back_up(server: &Server, client: &Setup) -> Finished {
    client.run(["backup", "archive", "--server", &server.addr().to_string()])
}

fn restore(setup: &Setup) -> Finished {
    setup.run(["restore", "archive", "--data-dir", "data"])
}

/// A new directory that holds a backup of the sample.
fn with_archive() -> Setup {
    let (server, elsewhere) = (Server::start(), Setup::new());
    sample::store(&server);
    back_up(&server, &elsewhere).succeeded();
    assert!(!server.setup().dir().join("archive").exists(), "the client chose a path on the server");
    elsewhere
}

#[test]
fn a_backup_is_private_and_restores_on_another_core_count() {
    let setup = with_archive();
    assert_eq!(setup.dir().join("archive").metadata().unwrap().permissions().mode() & 0o077, 0);
    restore(&setup).succeeded();
    setup.run(["verify", "--data-dir", "data"]).succeeded();
    sample::assert_stored(&setup.cores(5).start());
}

#[test]
fn an_empty_server_can_be_backed_up() {
    let setup = Setup::new();
    back_up(&Server::start(), &setup).succeeded();
    restore(&setup).succeeded();
    assert_eq!(setup.start().connect().ask("queues"), "+");
}

#[test]
fn a_slow_reader_gets_all_that_was_acknowledged_while_traffic_and_checkpoints_go_on() {
    let server = Setup::new().set("storage.checkpoint_garbage", "64KiB").start();
    sample::store(&server);
    let mut client = server.connect();
    let body = |n| format!("{n:<10000}");
    client.ask_all((0..3000).map(|n| format!("send backlog {}", body(n))));
    let before = server.resident_bytes();

    let mut reader = server.connect();
    reader.send("backup");
    let size = reader.line()[1..].parse().unwrap();
    server.assert_idle();
    assert!(server.resident_bytes() < before + (20 << 20), "the archive is being held in memory");

    // The files that the backup is reading become garbage, and are removed.
    client.converse(&[("send later x", "+OK"), ("del backlog", "+OK 3000")]);
    server.connect().force_checkpoint();
    server.assert_healthy();

    let setup = Setup::new().cores(2);
    fs::write(setup.dir().join("archive"), reader.bytes(size)).unwrap();
    restore(&setup).succeeded();
    let restored = setup.start();
    sample::assert_stored(&restored);
    assert!(restored.connect().drain("backlog").into_iter().eq((0..3000).map(body)));
}

#[test]
fn backups_under_load_each_hold_an_unbroken_run_of_messages() {
    let server = Setup::new().set("storage.checkpoint_garbage", "16KiB").start();
    let mut client = server.connect();
    client.ask_all((0..100).map(|n| format!("send q {n:<500}")));
    let mut sent = 100;
    for _ in 0..5 {
        let (setup, acknowledged) = (Setup::new(), sent);
        std::thread::scope(|scope| {
            let backup = scope.spawn(|| back_up(&server, &setup).succeeded());
            while !backup.is_finished() {
                client.ask_all((sent..sent + 20).flat_map(|n| [format!("send q {n:<500}"), "recv q".into()]));
                sent += 20;
            }
        });
        restore(&setup).succeeded();
        let numbers: Vec<usize> =
            setup.start().connect().drain("q").iter().map(|n| n.trim().parse().unwrap()).collect();
        assert!(numbers.len() >= 100 && numbers.windows(2).all(|pair| pair[0] + 1 == pair[1]), "{numbers:?}");
        assert!(numbers[numbers.len() - 1] + 1 >= acknowledged);
    }
}

#[test]
fn a_cut_or_damaged_archive_is_refused_and_leaves_no_half_restored_folder() {
    let mut rng = seeded_rng();
    let setup = with_archive();
    let path = setup.dir().join("archive");
    let whole = fs::read(&path).unwrap();
    for offset in [0, 1, whole.len() - 1].into_iter().chain((0..20).map(|_| rng.usize(..whole.len()))) {
        println!("at {offset} of {}", whole.len());
        let mut flipped = whole.clone();
        flipped[offset] ^= 0x10;
        for broken in [&whole[..offset], &flipped] {
            fs::write(&path, broken).unwrap();
            restore(&setup).failed().saying("archive");
            assert_eq!(files::all(setup.dir()), std::slice::from_ref(&path));
        }
    }
    fs::write(&path, whole).unwrap();
    restore(&setup).succeeded();
    sample::assert_stored(&setup.start());
}

#[test]
fn restore_never_overwrites_data() {
    let setup = with_archive();
    let mut server = setup.start();
    assert_eq!(server.connect().ask("send precious x"), "+OK");
    restore(&setup).failed();
    server.stop();
    let before = files::snapshot(setup.dir());
    restore(&setup).failed().saying("data");
    assert!(files::snapshot(setup.dir()) == before);
}

#[test]
fn a_failed_backup_keeps_the_previous_archive() {
    let setup = with_archive();
    let before = files::snapshot(setup.dir());
    let mut server = Setup::new().memory().start();
    back_up(&server, &setup).failed().saying("storage is off");
    server.stop();
    assert!(files::snapshot(setup.dir()) == before);
}

#[test]
fn a_reader_that_gives_up_costs_the_server_nothing() {
    let server = Server::start();
    server.connect().ask_all(vec![format!("send q {}", "x".repeat(100_000)); 200]);
    for _ in 0..3 {
        let mut reader = server.connect();
        reader.send("backup");
        reader.bytes(100);
        reader.reset();
    }
    crate::support::wait_until("the readers have gone", || server.info().number("connections") == 1);
    back_up(&server, &Setup::new()).succeeded();
}

#[test]
fn only_two_backups_are_under_way_at_once() {
    let server = Server::start();
    server.connect().ask_all(vec![format!("send q {}", "x".repeat(100_000)); 300]);
    let mut stalled = [server.connect(), server.connect()];
    for reader in &mut stalled {
        reader.send("backup");
        assert!(reader.line().starts_with('$'));
    }
    let refused = back_up(&server, &Setup::new()).saying("too many backups: 2 are under way");
    assert_eq!(refused.status.code(), Some(4), "it is worth trying later");
    drop(stalled);
    crate::support::wait_until("their places are free", || back_up(&server, &Setup::new()).status.success());
}
