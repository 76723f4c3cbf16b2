//! SIGHUP takes new credentials, and closes only the connections that lose by it.

use std::fs;

use crate::fixtures::{
    certificate_settings, http_with_token, patient, reload, signed_in, token, token_settings, tunnel,
    with_certificates, with_tokens,
};
use crate::support::pki::Authority;
use crate::support::{Connection, wait_until};

#[test]
fn a_withdrawn_token_loses_its_subscriptions_and_waits_and_others_go_on() {
    let server = with_tokens(patient()).start();
    let mut producer = signed_in(server.addr(), "produce");
    let [mut subscriber, mut waiter, mut switched] = [(); 3].map(|()| signed_in(server.addr(), "consume"));
    assert_eq!(subscriber.ask("sub t"), "+OK");
    assert_eq!(switched.ask_all(["sub t", &format!("auth {}", token("monitor"))]), ["+OK", "+OK"]);
    waiter.write("ping\r\npoll q\r\n");
    assert_eq!(waiter.reply(), "+PONG");

    fs::write(server.setup().dir().join("consume.token"), token("successor")).unwrap();
    reload(&server);
    assert_eq!([subscriber.rest(), switched.rest()], ["", ""]);
    waiter.rest();
    wait_until("the subscriptions are gone", || producer.ask("pub t x") == "+OK 0");
    assert_eq!(producer.ask("send q kept"), "+OK");
    assert!(server.connect().ask(format!("auth {}", token("consume"))).starts_with("-ERR WRONGPASS"));
    assert_eq!(signed_in(server.addr(), "successor").ask_body("poll q"), "kept");
}

#[test]
fn a_withdrawn_token_ends_its_take_stream_and_its_job_goes_to_another() {
    let server = with_tokens(patient()).start();
    let mut admin = signed_in(server.addr(), "admin");
    admin.ask_body(r#"enqueue {"queue":"q","type":"held","payload":1}"#);
    let mut stream = Connection::tcp(server.http_addr());
    stream.write(format!("GET /jobs/take HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {}\r\n\r\n", token("consume")));
    wait_until("the job is taken", || admin.ask_body("job count status=in_flight") == r#"{"count":1}"#);

    fs::write(server.setup().dir().join("consume.token"), "").unwrap();
    reload(&server);
    assert!(stream.rest().starts_with("HTTP/1.1 200"));
    assert!(admin.ask_body("take q").contains("held"));
    assert_eq!(http_with_token(server.http_addr(), &token("consume"), "GET /version").status, 401);
}

#[test]
fn a_role_that_is_added_reaches_an_open_connection() {
    let server = with_tokens(patient()).start();
    let mut client = signed_in(server.addr(), "produce");
    server.setup().clone().toml(token_settings(server.setup()).replace("['produce']", "['produce', 'consume']"));
    reload(&server);
    assert_eq!(client.ask_all(["send q x", "recv q"]), ["+OK", "$1\r\nx"]);
}

#[test]
fn closing_an_open_server_drops_those_who_were_never_asked() {
    let server = patient().toml("").start();
    let mut anonymous = server.connect();
    assert_eq!(anonymous.ask("sub t"), "+OK");
    with_tokens(server.setup().clone());
    reload(&server);
    assert_eq!(anonymous.rest(), "");
    assert!(server.connect().ask("ping").starts_with("-ERR NOAUTH"));
}

#[test]
fn a_broken_token_file_changes_nothing() {
    let server = with_tokens(patient()).start();
    let mut client = signed_in(server.addr(), "admin");
    fs::write(server.setup().dir().join("admin.token"), "short").unwrap();
    reload(&server);
    server.wait_for_log("admin.token line 1 is not a token");
    assert_eq!(client.ask("ping"), "+PONG");
    signed_in(server.addr(), "admin");
}

#[test]
fn a_new_server_certificate_serves_new_connections_and_old_ones_stay() {
    let (old, new) = (Authority::new("old"), Authority::new("new"));
    let server = with_certificates(patient(), &old).start();
    let identity = old.client("admin");
    let mut client = Connection::tcp(tunnel(server.addr(), &old, Some(&identity)));
    assert_eq!(client.ask("ping"), "+PONG");

    new.server().save(server.setup().dir(), "server");
    reload(&server);
    assert_eq!(client.ask("ping"), "+PONG");
    assert_eq!(Connection::tcp(tunnel(server.addr(), &new, Some(&identity))).ask("ping"), "+PONG");
    assert_eq!(Connection::tcp(tunnel(server.addr(), &old, Some(&identity))).rest(), "");
}

#[test]
fn a_certificate_is_dropped_with_its_role_or_its_authority() {
    let (authority, other, setup) = (Authority::new("ca"), Authority::new("other"), patient());
    let settings = certificate_settings(&setup, &authority);
    fs::write(setup.dir().join("ca.pem"), authority.pem() + &other.pem()).unwrap();
    let server = setup.toml(&settings).start();
    let [mut kept, mut unnamed, mut distrusted] =
        [authority.client("admin"), authority.client("consume"), other.client("admin")].map(|identity| {
            let mut client = Connection::tcp(tunnel(server.addr(), &authority, Some(&identity)));
            assert_eq!(client.ask("ping"), "+PONG");
            client
        });

    fs::write(server.setup().dir().join("ca.pem"), authority.pem()).unwrap();
    server.setup().clone().toml(settings.replace("name = 'consume'", "name = 'another'"));
    reload(&server);
    assert_eq!([unnamed.rest(), distrusted.rest()], ["", ""]);
    assert_eq!(kept.ask("ping"), "+PONG");
}
