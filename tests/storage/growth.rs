//! Disk and memory stay in proportion to what is stored.

use crate::support::{Setup, wait_until};
use crate::{files, sample};

const MIB: usize = 1 << 20;

#[test]
fn disk_use_follows_live_data_however_much_has_passed() {
    let mut server = Setup::new().set("storage.checkpoint_garbage", "256KiB").start();
    let at_first = files::disk_bytes(&server.data_dir());
    sample::store(&server);
    let mut client = server.connect();
    let (queues, body) = (server.name_on_each_core("passing"), "x".repeat(1024));
    for round in 0..60 {
        // What stays is spread through the whole log, so that no old file is garbage alone.
        assert_eq!(client.ask(format!("send staying {round}")), "+OK");
        client.ask_all(queues.iter().cycle().take(999).map(|q| format!("send {q} {body}")));
        queues.iter().for_each(|q| assert_eq!(client.drain(q).len(), 333));
    }
    wait_until("the disk settles", || files::disk_bytes(&server.data_dir()) < at_first + 4 * MIB as u64);

    server.restart_with(|setup| setup.cores(2));
    sample::assert_stored(&server);
    assert!(server.connect().drain("staying").into_iter().eq((0..60).map(|round| round.to_string())));
}

#[test]
fn a_drained_backlog_gives_its_disk_back_unprompted() {
    let server = Setup::new().set("storage.checkpoint_garbage", "256KiB").start();
    let at_first = files::disk_bytes(&server.data_dir());
    let mut client = server.connect();
    client.ask_all(vec![format!("send q {}", "x".repeat(10_000)); 2000]);
    assert_eq!(client.info().number("checkpoints"), 0, "there was no garbage to collect");
    assert_eq!(client.drain("q").len(), 2000);
    wait_until("the disk settles", || files::disk_bytes(&server.data_dir()) < at_first + 2 * MIB as u64);
}

#[test]
fn checkpoints_stop_once_only_live_data_is_left() {
    let job = r#"{"queue":"q","type":"t","payload":0,"retry_limit":3,"unique_key":"N"}"#;
    let cron = r#"{"entries":[{"name":"e","expression":"0 0 1 1 *","job":{"queue":"q","type":"t","payload":0}}]}"#;
    for request in ["mq N", "bind q N*", &format!("enqueue {job}"), "job pause N", &format!("cron put N {cron}")] {
        let server = Setup::new().set("storage.checkpoint_garbage", "1KiB").start();
        let replies = server.connect().ask_all((0..300).map(|n| request.replace('N', &n.to_string())));
        assert!(replies.iter().all(|reply| !reply.starts_with('-')), "{replies:?}");
        wait_until(&format!("checkpoints stop after {request}"), || {
            let before = server.info().number("checkpoints");
            std::thread::sleep(std::time::Duration::from_millis(800));
            server.info().number("checkpoints") == before
        });
    }
}

#[test]
fn restarts_do_not_pile_up_files() {
    let mut server = Setup::new().start();
    for n in 0..40 {
        assert_eq!(server.connect().ask(format!("send q {n}")), "+OK");
        server.restart();
    }
    wait_until("the files are few", || files::of_kind(&server.data_dir(), "log").len() <= 60);
    assert_eq!(server.connect().ask("len q"), "+40");
}

#[test]
fn memory_stays_near_its_limit_through_a_flood_a_restart_and_a_drain() {
    let mut server = Setup::new().flag("--max-memory", "32MiB").start();
    let ceiling = server.resident_bytes() + 2 * 32 * MIB;
    let mut client = server.connect();
    let queues = server.name_on_each_core("q");
    let offers = queues.iter().cycle().take(2000).map(|q| format!("send {q} {}", "x".repeat(64 * 1024)));
    let replies = client.ask_all(offers);
    let stored = replies.iter().filter(|reply| *reply == "+OK").count();
    assert_eq!(replies.iter().filter(|reply| *reply == "-ERR out of memory").count(), 2000 - stored);
    assert!(server.peak_resident_bytes() < ceiling, "{} MiB", server.peak_resident_bytes() / MIB);

    server.restart_with(|setup| setup.cores(2).flag("--max-memory", "16MiB"));
    assert!(server.peak_resident_bytes() < ceiling, "{} MiB", server.peak_resident_bytes() / MIB);
    let mut client = server.connect();
    wait_until("producers are still refused", || client.ask("send more x") == "-ERR out of memory");
    assert_eq!(queues.iter().map(|q| client.drain(q).len()).sum::<usize>(), stored);
    wait_until("producers are let in again", || client.ask("send more x") == "+OK");
}

/// A frame's length has 32 bits, and one request can store gigabytes.
#[test]
fn a_message_for_many_bound_queues_is_not_logged_as_one_frame() {
    let mut server = Setup::new().cores(1).start();
    let mut client = server.connect();
    client.ask_all((0..80).map(|n| format!("bind q{n} t")));
    assert_eq!(client.ask(format!("pub t {}", "x".repeat(MIB))), "+OK 80");
    server.stop();

    let log = std::fs::read(&files::of_kind(&server.data_dir(), "log")[0]).unwrap();
    assert!(log.len() > 80 * MIB);
    let mut frames = &log[..];
    while let Some(length) = frames.first_chunk().map(|length| u32::from_le_bytes(*length) as usize) {
        assert!(length < 40 * MIB, "a frame of {length} bytes");
        frames = &frames[20 + length..];
    }
    server.restart();
    assert_eq!(server.connect().ask_all((0..80).map(|n| format!("len q{n}"))), ["+1"; 80]);
}
