//! What SIGHUP takes up, and what it leaves.

use ringpost::config::{Config, Role, TokenGrant};
use rustix::process::Signal;

use crate::support::{Setup, wait_until};

#[test]
fn new_limits_reach_every_core_and_open_connections() {
    let setup = Setup::new().toml("[queues]\ncapacity = 1\nmax_capacity = 1");
    let server = setup.start();
    let (mut client, queues) = (server.connect(), server.name_on_each_core("q"));
    for queue in &queues {
        assert_eq!(client.ask_all([format!("send {queue} 1"), format!("send {queue} 2")]), ["+OK", "-ERR queue full"]);
    }

    setup.clone().toml("[limits]\nmax_message_size = '2MiB'");
    server.signal(Signal::HUP);
    server.wait_for_log("reloaded");
    let large = "x".repeat(1_500_000);
    for queue in &queues {
        assert_eq!(client.ask(format!("send {queue} {large}")), "+OK");
    }

    setup.toml("[limits]\nmax_message_size = 4");
    server.signal(Signal::HUP);
    wait_until("the lower limit holds", || client.ask("send q 12345").starts_with("-ERR"));
    assert!(client.ask_body(format!("peek {}", queues[0])) == "1");
}

#[test]
fn a_broken_file_is_named_and_the_old_settings_stay() {
    let setup = Setup::new().toml("[queues]\ncapacity = 1\nmax_capacity = 1");
    let server = setup.start();
    setup.toml("[queues]\nmax_capacity = 5\ncapacty = 5");
    server.signal(Signal::HUP);
    server.wait_for_log("ringpost.toml: unknown key queues.capacty; did you mean queues.capacity?");
    assert_eq!(server.connect().ask_all(["send q 1", "send q 2"]), ["+OK", "-ERR queue full"]);
}

#[test]
fn the_log_level_changes_and_what_needs_a_restart_is_named() {
    let setup = Setup::new().toml("[log]\nlevel = 'error'");
    let server = setup.start();
    setup.toml("[server]\nspin = '1ms'\nunix_socket = 'socket'\n[storage]\nsync = 'interval'");
    server.signal(Signal::HUP);
    server.wait_for_log("need a restart keys=server.spin,server.unix_socket,storage.sync");
    server.wait_for_log("reloaded changed=log.level");
    assert!(!server.logs().contains("started"));
}

#[test]
fn a_reload_cannot_open_a_server_that_is_still_exposed() {
    let mut running = Config::default();
    running.server.host = "192.0.2.1".parse().unwrap();
    running.access.tokens.push(TokenGrant { file: "token".into(), roles: vec![Role::Admin] });
    assert_eq!(running.check(), Ok(()));
    assert_eq!(running.reloaded(&Config::default()).check().unwrap_err().key, "server.host");
}
