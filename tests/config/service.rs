//! The server as a service: its signals, its neighbours, its log and what it tells systemd.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixDatagram;
use std::process::Stdio;

use rustix::process::{Resource, Signal, getrlimit};

use crate::support::{Setup, WAIT_TIMEOUT};

#[test]
fn a_second_server_on_the_same_port_or_folder_is_refused_and_the_first_goes_on() {
    let first = Setup::new().flag("--unix-socket", "socket").start();
    let (port, http_port) = (first.addr().port(), first.http_addr().port());
    Setup::new().flag("--port", port).refused().saying(&port.to_string());
    Setup::new().flag("--http-port", http_port).refused().saying(&http_port.to_string());
    Setup::new().flag("--unix-socket", first.setup().dir().join("socket").display()).refused().saying("socket");
    let folder = first.data_dir().display().to_string();
    Setup::new().flag("--data-dir", &folder).refused().saying(&folder);
    first.assert_healthy();
}

#[test]
fn a_bad_setting_stops_the_start_before_the_disk_is_touched() {
    let setup = Setup::new().without("--port").toml("[server]\nport = 99999");
    setup.refused().saying("ringpost.toml: server.port is 99999");
    assert!(!setup.data_dir().exists());
}

#[test]
fn either_stop_signal_ends_in_success() {
    for signal in [Signal::TERM, Signal::INT] {
        let mut server = Setup::new().start();
        let mut client = server.connect();
        assert_eq!(client.ask("send q x"), "+OK");
        server.signal(signal);
        assert!(server.wait().success());
        assert!(server.logs().ends_with("stopped\n"), "{}", server.logs());
    }
}

#[test]
fn the_descriptor_limit_is_raised_as_far_as_it_goes() {
    let hard = getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX).min(900);
    let server = Setup::new().limit(Resource::Nofile, 64, Some(hard)).start();
    let mut clients: Vec<_> = (0..100).map(|_| server.connect()).collect();
    assert!(clients.iter_mut().all(|client| client.ask("ping") == "+PONG"));
}

#[test]
fn systemd_hears_of_the_start_the_watchdog_and_the_stop() {
    let setup = Setup::new();
    let path = setup.dir().join("notify");
    let systemd = UnixDatagram::bind(&path).unwrap();
    systemd.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
    let mut messages = std::iter::repeat_with(|| {
        let mut message = [0; 256];
        let length = systemd.recv(&mut message).unwrap();
        String::from_utf8(message[..length].to_vec()).unwrap()
    });

    let mut server = setup.env("NOTIFY_SOCKET", path.display()).env("WATCHDOG_USEC", 2_000_000).start();
    assert!(messages.next().unwrap().contains("EXTEND_TIMEOUT_USEC=30000000\n"));
    assert!(messages.any(|message| message == format!("READY=1\nSTATUS=Listening on {}\n", server.addr())));
    assert!(messages.by_ref().take(2).all(|message| message == "WATCHDOG=1\n"));
    server.signal(Signal::TERM);
    assert!(messages.any(|message| message == "STOPPING=1\n"));
    assert!(server.wait().success());
}

#[test]
fn the_journal_gets_priorities_in_place_of_times() {
    let log_with = |journal_stream: fn(fs::Metadata) -> String| {
        let setup = Setup::new()
            .toml("[[access.tokens]]\nfile = 'empty'\nroles = []\n[[access.tokens]]\nfile = 'absent'\nroles = []");
        fs::write(setup.dir().join("empty"), "").unwrap();
        let log = File::create(setup.dir().join("log")).unwrap();
        let mut command = setup.command();
        command.env("JOURNAL_STREAM", journal_stream(log.metadata().unwrap())).stdout(Stdio::null()).stderr(log);
        assert!(!command.status().unwrap().success());
        fs::read_to_string(setup.dir().join("log")).unwrap()
    };
    let journal = log_with(|log| format!("{}:{}", log.dev(), log.ino()));
    assert!(journal.contains("<4>a token file is empty file=empty\n"), "{journal}");
    assert!(journal.contains("<3>ringpost: access.tokens: absent cannot be read"), "{journal}");
    let inherited = log_with(|log| format!("{}:{}", log.dev(), log.ino() + 1));
    assert!(inherited.contains("Z WARN  a token file is empty file=empty\n"), "{inherited}");
}
