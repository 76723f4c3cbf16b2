//! How tokens are kept, shown and kept secret.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::fixtures::{http_with_token, patient, reload, signed_in, token, with_tokens};
use crate::support::{Connection, Setup, bulk, encode_resp, http};

#[test]
fn a_refused_command_has_no_effect_and_keeps_its_place_in_the_pipeline() {
    let server = with_tokens(patient()).start();
    let (produce, consume) = (format!("auth {}", token("produce")), format!("auth {}", token("consume")));
    for queue in server.name_on_each_core("q") {
        let [early, kept, late] = ["early", "kept", "late"].map(|body| format!("send {queue} {body}"));
        let recv = format!("recv {queue}");
        let replies = server.connect().ask_all([&early, &produce, &kept, &recv, &consume, &late, &recv, &recv]);
        assert!(replies[0].starts_with("-ERR NOAUTH "), "{replies:?}");
        let [needs_consume, needs_produce] =
            ["consume", "produce"].map(|role| format!("-ERR NOPERM this needs the {role} role"));
        assert_eq!(replies[1..], ["+OK", "+OK", &needs_consume, "+OK", &needs_produce, &bulk("kept"), "-ERR empty"]);
    }
}

#[test]
fn a_wrong_token_ends_the_connection_before_the_next_guess() {
    let server = with_tokens(patient()).start();
    let mut client = server.connect();
    client.write(format!("auth {}x\r\nauth {}\r\nping\r\n", token("admin"), token("admin")));
    assert_eq!(client.rest(), "-ERR WRONGPASS the token is not valid\r\n");

    let response = http_with_token(server.http_addr(), &token("admin")[1..], "GET /version");
    assert_eq!((response.status, response.header("www-authenticate")), (401, Some("Bearer")));
}

#[test]
fn redis_clients_sign_in_with_their_password_setting() {
    let server = with_tokens(patient()).start();
    for (user, protocol) in [("", "resp2"), ("app", "resp2"), ("", "resp3")] {
        let connect = |password: &str| {
            let url = format!("redis://{user}:{password}@{}/?protocol={protocol}", server.addr());
            redis::Client::open(url).unwrap().get_connection()
        };
        let mut client = connect(&token("produce")).unwrap();
        assert_eq!(redis::cmd("send").arg("q").arg("x").query(&mut client), Ok("OK".to_owned()));
        assert_eq!(redis::cmd("recv").arg("q").query::<String>(&mut client).unwrap_err().code(), Some("NOPERM"));
        assert!(connect("not-a-token").is_err());
    }
}

#[test]
fn each_request_on_a_shared_connection_stands_on_its_own_token() {
    let server = with_tokens(patient()).start();
    let request = |headers: &str| format!("GET /version HTTP/1.1\r\nHost: broker.example\r\n{headers}\r\n");
    let mut proxy = Connection::tcp(server.http_addr());
    proxy.write(request(&format!("authorization: bearer  {}\r\n", token("admin"))) + &request("Connection: close\r\n"));
    let responses = proxy.rest();
    let statuses: Vec<_> = responses.split("HTTP/1.1 ").skip(1).map(|response| &response[..3]).collect();
    assert_eq!(statuses, ["200", "401"]);
}

#[test]
fn an_open_server_takes_any_token() {
    let server = Setup::new().start();
    assert_eq!(server.connect().ask_all(["auth anything", "send q x"]), ["+OK", "+OK"]);
    assert_eq!(http_with_token(server.http_addr(), "anything", "GET /version").status, 200);
}

#[test]
fn a_token_file_with_any_line_endings_holds_the_same_tokens() {
    let setup = with_tokens(patient());
    let saved = "\u{feff}first-token-0123456789 \r\n\r\n#retired-token-0123456789\rsecond-token-0123456789";
    fs::write(setup.dir().join("admin.token"), saved).unwrap();
    let server = setup.start();
    assert_eq!(server.connect().ask("auth first-token-0123456789"), "+OK");
    assert_eq!(server.connect().ask("auth second-token-0123456789"), "+OK");
    assert!(server.connect().ask("auth #retired-token-0123456789").starts_with("-ERR WRONGPASS"));
    let mut client = server.connect();
    client.write(encode_resp(["auth", ""]));
    assert!(client.line().starts_with("-WRONGPASS"));
}

#[test]
fn a_weak_or_missing_token_stops_the_start() {
    let setup = with_tokens(patient());
    fs::write(setup.dir().join("admin.token"), "\nhunter2\n").unwrap();
    let refusal = setup.refused().saying("access.tokens: admin.token line 2 is not a token");
    assert!(!refusal.stderr.contains("hunter2"));
    fs::remove_file(setup.dir().join("admin.token")).unwrap();
    setup.run(["check-config", "--config", "ringpost.toml"]).failed().saying("admin.token cannot be read");
}

#[test]
fn secrets_show_nowhere() {
    let setup = with_tokens(patient().flag("--log-level", "trace"));
    let mut server = setup.start();
    let mut shown = signed_in(server.addr(), "admin").list("info").concat();
    shown += &server.connect().ask("auth secret-but-wrong");
    shown += http_with_token(server.http_addr(), "secret-but-wrong", "GET /version").text();
    shown += http_with_token(server.http_addr(), &token("admin"), "GET /metrics").text();
    shown += http(server.http_addr(), "GET /version", &[("Authorization", "Basic secret-basic")], "").text();
    reload(&server);
    server.stop();
    shown += &server.logs();
    shown += &setup.run(["check-config", "--config", "ringpost.toml"]).succeeded().saying("admin.token").stdout;

    let mistakes = [
        "[access]\ntokens = ['secret-in-a-list']",
        "[access]\ntokens = 'secret-alone'",
        "[[access.tokens]]\ntoken = 'secret-in-a-table'",
        "[tls]\nkey = '-----BEGIN PRIVATE KEY----- secret-key'",
        "[tls]\ncertificate = 'admin.token'\nkey = 'admin.token'",
        "secret-token-file-named-by-mistake",
    ];
    for mistake in mistakes {
        shown += &setup.clone().toml(mistake).refused().stderr;
    }
    assert!(!shown.contains("secret-"), "{shown}");
}

#[test]
fn the_unix_socket_is_its_owners_alone_and_asks_for_a_token_too() {
    let server = with_tokens(patient().flag("--unix-socket", "socket")).start();
    let socket = server.setup().dir().join("socket");
    assert_eq!(fs::metadata(&socket).unwrap().permissions().mode() & 0o077, 0);
    let mut client = Connection::unix(&socket);
    assert!(client.ask("ping").starts_with("-ERR NOAUTH"));
    assert_eq!(client.ask_all([&format!("auth {}", token("monitor")), "ping"]), ["+OK", "+PONG"]);
}

/// Through `check-config`, which applies the server's checks and binds nothing.
#[test]
fn listening_beyond_loopback_needs_authentication_or_saying_so() {
    let setup = with_tokens(Setup::new());
    for host in ["0.0.0.0", "::", "192.0.2.1"] {
        setup.run(["check-config", "--host", host]).failed().saying("access.allow_unauthenticated = true");
        setup.run(["check-config", "--host", host, "--set", "access.allow_unauthenticated=true"]).succeeded();
        setup.run(["check-config", "--host", host, "--config", "ringpost.toml"]).succeeded();
    }
    for host in ["127.0.0.2", "::1", "localhost"] {
        setup.run(["check-config", "--host", host]).succeeded();
    }
    let tokens = r#"access.tokens=[{file="admin.token",roles=[produce,consume]}]"#;
    setup.run(["check-config", "--host", "::", "--set", tokens]).succeeded().saying(r#"["produce", "consume"]"#);
    Setup::new().flag("--host", "192.0.2.1").refused().saying("--host: server.host is 192.0.2.1");
}
