//! A disk with no room: clear refusals, no false success, and a way out.
//!
//! The tests that mount a small disk need root. For any other user they print "skipped", and pass.

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::null;

use rustix::process::{Resource, Rlimit, prlimit};

use crate::support::{Connection, Server, Setup, bulk, wait_until};

fn body(n: usize) -> String {
    format!("{n:<10000}")
}

/// A small file system that only this thread and its children see.
struct SmallDisk(CString);

impl SmallDisk {
    /// Gives `None` where this user may not mount.
    fn mount(path: &Path, mebibytes: usize) -> Option<Self> {
        let path = CString::new(path.as_os_str().as_bytes()).unwrap();
        let options = CString::new(format!("size={mebibytes}m,mode=700")).unwrap();
        // SAFETY: each pointer is null or a C string that outlives its call.
        let mounted = unsafe {
            libc::unshare(libc::CLONE_NEWNS) == 0
                && libc::mount(null(), c"/".as_ptr(), null(), libc::MS_REC | libc::MS_PRIVATE, null()) == 0
                && libc::mount(c"tmpfs".as_ptr(), path.as_ptr(), c"tmpfs".as_ptr(), 0, options.as_ptr().cast()) == 0
        };
        if !mounted {
            eprintln!("skipped: cannot mount a tmpfs: {}", std::io::Error::last_os_error());
        }
        mounted.then(|| Self(path))
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        // SAFETY: the pointer is a C string that outlives the call.
        unsafe { libc::umount2(self.0.as_ptr(), libc::MNT_DETACH) };
    }
}

/// Sends numbered messages until a whole pipeline is refused. Gives the numbers that were acknowledged.
fn fill(client: &mut Connection, queue: &str, refusal: &str) -> Vec<usize> {
    let mut stored = Vec::new();
    for first in (0..100_000).step_by(20) {
        let replies = client.ask_all((first..first + 20).map(|n| format!("send {queue} {}", body(n))));
        assert!(replies.iter().all(|reply| reply == "+OK" || reply == refusal), "{replies:?}");
        if !replies.contains(&"+OK".into()) {
            return stored;
        }
        stored.extend((first..).zip(replies).filter(|(_, reply)| reply == "+OK").map(|(n, _)| n));
    }
    panic!("the disk never filled");
}

/// Takes these messages from the head of the queue.
#[track_caller]
fn expect_messages(client: &mut Connection, queue: &str, numbers: &[usize]) {
    let replies = client.ask_all(numbers.iter().map(|_| format!("recv {queue}")));
    for (reply, &n) in replies.iter().zip(numbers) {
        assert!(*reply == bulk(body(n)), "expected message {n}, got {reply:.30}");
    }
}

#[track_caller]
fn assert_topics_work(server: &Server) {
    for topic in server.name_on_each_core("t") {
        let (sub, publish) = (format!("sub {topic}"), format!("pub {topic} x"));
        server.connect().converse(&[(&sub, "+OK"), (&publish, &format!("+{topic}:x\r\n+OK 1")), ("unsub", "+OK")]);
    }
}

#[test]
fn a_disk_full_of_messages_drains_through_a_restart_and_then_takes_more() {
    let setup = Setup::new();
    let Some(_disk) = SmallDisk::mount(setup.dir(), 48) else { return };
    let mut server = setup.start();
    let mut client = server.connect();
    assert_eq!(client.ask("bind q bound"), "+OK");
    let stored = fill(&mut client, "q", "-ERR disk full");
    assert!(stored.len() > 500, "only {} fitted", stored.len());
    assert_eq!(client.ask(format!("pub bound {}", body(0))), "-ERR disk full: q");
    assert!(client.info().number("refused_disk_full") >= 20);
    server.wait_for_log("full");
    assert_topics_work(&server);
    expect_messages(&mut client, "q", &stored[..10]);

    server.restart_with(|setup| setup.cores(2));
    let mut client = server.connect();
    expect_messages(&mut client, "q", &stored[10..]);
    assert_eq!(client.ask("len q"), "+0");
    wait_until("writes resume", || client.ask(format!("send q {}", body(7))) == "+OK");
    server.restart();
    assert!(server.connect().drain("q") == [body(7)]);
}

#[test]
fn a_disk_that_something_else_filled_drains_and_takes_more_once_there_is_room() {
    let setup = Setup::new();
    let Some(_disk) = SmallDisk::mount(setup.dir(), 48) else { return };
    let mut server = setup.start();
    let mut client = server.connect();
    client.ask_all((0..300).map(|n| format!("send old {}", body(n))));
    let intruder = setup.dir().join("intruder");
    std::fs::write(&intruder, vec![1; 48 << 20]).unwrap_err();

    let stored = fill(&mut client, "new", "-ERR disk full");
    assert_topics_work(&server);
    expect_messages(&mut client, "old", &Vec::from_iter(0..100));
    server.restart();
    let mut client = server.connect();
    expect_messages(&mut client, "old", &Vec::from_iter(100..200));

    std::fs::remove_file(intruder).unwrap();
    for q in server.name_on_each_core("q") {
        wait_until("writes resume", || client.ask(format!("send {q} x")) == "+OK");
    }
    server.restart();
    let mut client = server.connect();
    assert_eq!(client.ask("len old"), "+100");
    expect_messages(&mut client, "new", &stored);
}

#[test]
fn a_write_that_fails_is_never_acknowledged_and_writes_resume_unaided() {
    for resumes in [false, true] {
        let mut server = Server::start();
        let limit_files_to = |bytes| {
            prlimit(Some(server.pid()), Resource::Fsize, Rlimit { current: bytes, maximum: None }).unwrap();
        };
        limit_files_to(Some(3_000_000));
        let mut client = server.connect();
        let stored = fill(&mut client, "q", "-ERR disk failed");
        assert!(!stored.is_empty());
        assert_eq!(client.info().text("storage_state"), "failed");
        assert_topics_work(&server);
        server.assert_idle();
        if resumes {
            limit_files_to(None);
            wait_until("writes resume", || client.ask("send q last") == "+OK");
            expect_messages(&mut client, "q", &stored[..10]);
        }

        server.restart();
        let mut client = server.connect();
        expect_messages(&mut client, "q", &stored[if resumes { 10 } else { 0 }..]);
        // The messages whose write failed may or may not follow.
        assert_eq!(client.drain("q").last().is_some_and(|body| body == "last"), resumes);
    }
}
