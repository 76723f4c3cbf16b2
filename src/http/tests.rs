use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use crate::clock::{Clock, SystemClock};
use crate::config::Config;
use crate::server::{Server, Surroundings};

/// Holds the second core still at its next look at the time, for as long as it is told to.
#[derive(Default)]
struct StickyClock {
    should_stick: AtomicBool,
    has_stuck: AtomicBool,
}

impl Clock for StickyClock {
    fn now(&self) -> Instant {
        while thread::current().name() == Some("core-1") && self.should_stick.load(Ordering::SeqCst) {
            self.has_stuck.store(true, Ordering::SeqCst);
            thread::sleep(Duration::from_millis(5));
        }
        SystemClock.now()
    }

    fn wall(&self) -> Duration {
        SystemClock.wall()
    }
}

#[test]
fn health_is_not_ok_while_another_core_is_stuck() {
    let clock = Arc::new(StickyClock::default());
    let mut config = Config::default();
    (config.server.port, config.http.port, config.server.cores, config.storage.memory) = (0, 0, 2, true);
    let server = Server::start_in(Surroundings { clock: clock.clone(), disk: None }, config, &mut |_, _| ()).unwrap();
    // The first connection is dealt to the first core.
    let socket = TcpStream::connect(server.http_addr().unwrap()).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    let mut lines = BufReader::new(&socket).lines().map_while(Result::ok);
    let mut health = || {
        (&socket).write_all(b"HEAD /health HTTP/1.1\r\nHost: localhost\r\n\r\n").ok()?;
        lines.find(|line| line.starts_with("HTTP/"))
    };

    clock.should_stick.store(true, Ordering::SeqCst);
    while !clock.has_stuck.load(Ordering::SeqCst) {
        thread::sleep(Duration::from_millis(5));
    }
    let while_stuck = health();
    clock.should_stick.store(false, Ordering::SeqCst);
    assert_eq!(while_stuck.as_deref(), Some("HTTP/1.1 503 Service Unavailable"));
    assert!((0..30).any(|_| health().as_deref() == Some("HTTP/1.1 200 OK")));
}
