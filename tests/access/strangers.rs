//! A connection that has shown no credential gets little time and little memory.

use std::io::Write;
use std::time::Duration;

use crate::fixtures::{http_with_token, patient, signed_in, token, with_certificates, with_tokens};
use crate::support::pki::Authority;
use crate::support::{Connection, Setup, encode_resp, wait_until};

/// Long enough for a loaded machine to sign in within, and short enough to wait out.
const AUTH_TIMEOUT: &str = "3s";

#[test]
fn a_stranger_is_closed_in_time_however_busy_and_a_known_client_is_not() {
    let server = with_tokens(Setup::new().set("access.auth_timeout", AUTH_TIMEOUT)).start();
    let mut known = signed_in(server.addr(), "monitor");
    let mut known_http = Connection::tcp(server.http_addr());
    let bearer = format!("Authorization: Bearer {}", token("monitor"));
    let version = format!("GET /version HTTP/1.1\r\nHost: localhost\r\n{bearer}\r\n");
    known_http.write(format!("{version}\r\n"));

    let (mut silent, mut silent_http) = (server.connect(), Connection::tcp(server.http_addr()));
    let mut busy = server.connect();
    wait_until("the busy unauthenticated connection is closed", || {
        busy.socket().write_all(b"ping\r\n").and_then(|()| busy.try_reply()).is_err()
    });
    assert_eq!(silent.rest() + &silent_http.rest(), "");

    assert_eq!(known.ask("ping"), "+PONG");
    known_http.write(format!("{version}Connection: close\r\n\r\n"));
    assert_eq!(known_http.rest().matches("200 OK").count(), 2);
}

#[test]
fn a_stalled_handshake_is_closed_in_time() {
    let setup = Setup::new().set("access.auth_timeout", "200ms");
    let server = with_certificates(setup, &Authority::new("ca")).start();
    for addr in [server.addr(), server.http_addr()] {
        let mut client = Connection::tcp(addr);
        client.write(b"\x16\x03\x01\x02\x00\x01");
        assert_eq!(client.rest(), "");
    }
}

#[test]
fn a_stranger_cannot_make_the_server_hold_a_large_request() {
    let server = with_tokens(patient()).start();
    let large = format!("send q {}", "x".repeat(500_000));
    for request in [large.clone().into_bytes(), encode_resp(large.split(' '))] {
        let mut client = server.connect();
        client.write(&request[..20_000]);
        let reply = client.rest();
        assert!(reply.contains("NOAUTH"), "{reply}");
    }
    // The limit lifts with `auth`, even within one write.
    assert_eq!(server.connect().ask_all([format!("auth {}", token("produce")), large]), ["+OK", "+OK"]);

    let mut client = Connection::tcp(server.http_addr());
    client.write("POST /jobs HTTP/1.1\r\nHost: localhost\r\nContent-Length: 50000000\r\n\r\n{");
    assert!(client.rest().starts_with("HTTP/1.1 401"));
}

#[test]
fn a_stranger_that_never_reads_cannot_pile_up_replies() {
    let server = with_tokens(patient()).start();
    assert_eq!(http_with_token(server.http_addr(), &token("monitor"), "GET /health").status, 200);
    let before = server.resident_bytes();
    let flood = "x\n".repeat(500_000);
    let strangers: Vec<_> = (0..20).map(|_| server.connect()).collect();
    for stranger in &strangers {
        stranger.socket().set_write_timeout(Some(Duration::from_millis(100))).unwrap();
        // Being cut off is the expected end.
        stranger.socket().write_all(flood.as_bytes()).ok();
    }
    assert_eq!(signed_in(server.addr(), "monitor").ask("ping"), "+PONG");
    let grown = server.peak_resident_bytes().saturating_sub(before);
    assert!(grown < 16 << 20, "grew by {grown} bytes");
}
