//! Running out of memory or disk, and giving disk back.

use rustix::process::Resource;
use serde_json::{Value, json};

use crate::support::{Connection, Server, Setup, wait_until};
use crate::{JobVerbs, drain, job, now_ms, plain};

fn kibibyte_jobs(count: usize) -> Value {
    (0..count).map(|number| plain(&format!("q{}", number % 5), "x".repeat(1024))).collect()
}

/// Enqueues until refused, and gives the number of jobs accepted, with the refusal.
fn fill(client: &mut Connection) -> (u64, String) {
    let request = format!("enqueue {}", kibibyte_jobs(50));
    for accepted in (0..100_000).step_by(50) {
        match client.ask(&request) {
            reply if reply.starts_with('$') => {}
            refusal => return (accepted, refusal),
        }
    }
    panic!("100 MiB were accepted");
}

fn folder_bytes(server: &Server) -> u64 {
    let files = std::fs::read_dir(server.data_dir()).unwrap();
    // A checkpoint may remove a file between the listing and the look.
    files.filter_map(|file| file.ok()?.metadata().ok()).map(|file| file.len()).sum()
}

#[test]
fn full_memory_refuses_producers_and_workers_still_drain_after_a_restart() {
    let mut server = Setup::new().flag("--max-memory", "8MiB").start();
    let (accepted, refusal) = fill(&mut server.connect());
    assert!(refusal.starts_with("-ERR unavailable") && refusal.contains("memory"), "{refusal}");
    assert!((4000..8192).contains(&accepted), "{accepted}");

    server.restart_with(|setup| setup.cores(2));
    let mut client = server.connect();
    assert_eq!(client.count("*"), accepted);
    let (more, _) = fill(&mut client);
    assert!(more < 500, "recovered jobs count towards the limit, yet {more} more were accepted");
    assert_eq!(drain(&mut client, "*") as u64, accepted + more);
    assert!(fill(&mut client).0 > 4000);
}

#[test]
fn a_full_server_still_pauses_queues_but_not_without_end() {
    let server = Setup::new().memory().flag("--max-memory", "1MiB").start();
    let mut client = server.connect();
    fill(&mut client);
    let replies = client.ask_all((0..20_000).map(|number| format!("job pause p{number}")));
    assert_eq!(replies[0], "+OK");
    assert!(replies[19_999].contains("out of memory"), "{}", replies[19_999]);
    assert_eq!(client.ask("job resume p0"), "+OK");
}

#[test]
fn a_full_disk_refuses_producers_keeps_what_it_accepted_and_recovers_when_drained() {
    let mut server = Setup::new().cores(2).limit(Resource::Fsize, 4 << 20, None).start();
    let (accepted, refusal) = fill(&mut server.connect());
    assert!(accepted > 0 && refusal.starts_with("-ERR unavailable") && refusal.contains("disk"), "{refusal}");

    server.restart();
    let mut client = server.connect();
    assert_eq!(drain(&mut client, "*") as u64, accepted);
    wait_until("enqueues are accepted again", || client.ask(format!("enqueue {}", plain("q", 0))).starts_with('$'));
    server.restart();
    assert_eq!(server.connect().count("*"), 1);
}

#[test]
fn a_few_jobs_that_stay_do_not_pin_the_log_of_the_many_that_pass() {
    let mut server = Setup::new().set("storage.checkpoint_garbage", "256KiB").start();
    let mut client = server.connect();
    for round in 0..40 {
        client.enqueue(kibibyte_jobs(500));
        client.enqueue(job("later", round, json!({"ready_at": now_ms() + 365 * 86_400_000})));
        assert_eq!(drain(&mut client, "*"), 500);
    }
    wait_until("20 MiB of log shrink to what is live", || folder_bytes(&server) < 1 << 20);
    server.restart();
    assert_eq!(server.connect().count("status=scheduled"), 40);
    assert_eq!(server.connect().count("*"), 40);
}
