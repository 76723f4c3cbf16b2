//! TLS and mutual TLS.

use std::fs;
use std::net::TcpStream;
use std::sync::Arc;

use rcgen::{ExtendedKeyUsagePurpose, SanType, date_time_ymd};
use rustls::ClientConnection;

use crate::fixtures::{
    certificate_settings, client_config, patient, signed_in, token_settings, tunnel, with_certificates,
};
use crate::support::pki::{Authority, Identity};
use crate::support::{Connection, Server, Setup, bulk, seeded_rng};

/// What each port says to a harmless request, on a connection that then closes.
fn answers(server: &Server, authority: &Authority, identity: Option<&Identity>) -> [String; 2] {
    let version = "GET /version HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n";
    [(server.addr(), "ping\r\nquit\r\n"), (server.http_addr(), version)].map(|(addr, request)| {
        let mut client = Connection::tcp(tunnel(addr, authority, identity));
        client.write(request);
        client.rest().lines().next().unwrap_or_default().to_owned()
    })
}

const SERVED: [&str; 2] = ["+PONG", "HTTP/1.1 200 OK"];

fn encrypted(authority: &Authority) -> Setup {
    let setup = patient();
    authority.server().save(setup.dir(), "server");
    setup.set("tls.certificate", "server.pem").set("tls.key", "server.key")
}

#[test]
fn wrong_expired_and_missing_certificates_are_refused() {
    let authority = Authority::new("ca");
    let server = with_certificates(patient(), &authority).start();
    let refused = [
        ("another authority of the same name", Authority::new("ca").client("admin")),
        ("expired", authority.issue("admin", &[], |it| it.not_after = date_time_ymd(2020, 1, 1))),
        ("not yet valid", authority.issue("admin", &[], |it| it.not_before = date_time_ymd(3000, 1, 1))),
        (
            "for servers only",
            authority.issue("admin", &[], |it| it.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth]),
        ),
    ];
    for (why, identity) in refused {
        assert_eq!(answers(&server, &authority, Some(&identity)), ["", ""], "{why}");
    }
    assert_eq!(answers(&server, &authority, None), ["", ""]);
    assert_eq!(answers(&server, &authority, Some(&authority.client("admin"))), SERVED);
}

#[test]
fn a_certificate_is_known_by_any_of_its_names_and_through_an_intermediate() {
    let (authority, setup) = (Authority::new("ca"), patient());
    let uri = "spiffe://example.org/worker";
    let settings = certificate_settings(&setup, &authority);
    let server = setup.toml(format!("{settings}[[access.certificates]]\nname = '{uri}'\nroles = ['consume']")).start();

    let intermediate = authority.intermediate("team");
    let mut chained = intermediate.client("monitor");
    chained.certificate += &intermediate.pem();
    let by_uri = authority.issue("x", &[], |it| it.subject_alt_names.push(SanType::URI(uri.try_into().unwrap())));
    for identity in [chained, by_uri, authority.issue("x", &["y", "monitor"], |_| {})] {
        assert_eq!(answers(&server, &authority, Some(&identity)), SERVED);
    }
    for near_miss in ["admin ", "admin.example", "admin\0", "*"] {
        let [_, http] = answers(&server, &authority, Some(&authority.client(near_miss)));
        assert_eq!(http, "HTTP/1.1 401 Unauthorized", "{near_miss:?}");
    }
}

#[test]
fn tokens_and_certificates_add_up_where_both_are_allowed() {
    let (authority, setup) = (Authority::new("ca"), patient());
    let settings = token_settings(&setup) + &certificate_settings(&setup, &authority);
    let server = setup.toml(settings + "require_client_certificate = false").start();

    let mut token_only = signed_in(tunnel(server.addr(), &authority, None), "produce");
    assert_eq!(token_only.ask_all(["send q 1", "recv q"]), ["+OK", "-ERR NOPERM this needs the consume role"]);
    let mut both = signed_in(tunnel(server.addr(), &authority, Some(&authority.client("consume"))), "produce");
    assert_eq!(both.ask_all(["send q 2", "recv q"]), ["+OK", &bulk("1")]);
}

#[test]
fn messages_of_every_size_cross_tls_whole_and_in_order() {
    let authority = Authority::new("ca");
    let server = encrypted(&authority).start();
    let addr = tunnel(server.addr(), &authority, None);
    let (mut client, mut subscriber) = (Connection::tcp(addr), Connection::tcp(addr));
    assert_eq!(subscriber.ask("sub t"), "+OK");

    let mut random = seeded_rng();
    let bodies: Vec<_> = (0..60).map(|n| format!("{n:02}").repeat(random.usize(1..=1 << (n % 20)))).collect();
    for queue in server.name_on_each_core("q") {
        assert!(client.ask_all(bodies.iter().map(|body| format!("send {queue} {body}"))).iter().all(|it| it == "+OK"));
        assert!(client.drain(&queue) == bodies);
    }
    assert!(client.ask_all(bodies.iter().map(|body| format!("pub t {body}"))).iter().all(|it| it == "+OK 1"));
    assert!(bodies.iter().all(|body| subscriber.reply() == format!("+t:{body}")));

    client.write("send q last\r\nrecv q\r\n");
    client.half_close();
    assert_eq!(client.rest(), "+OK\r\n$4\r\nlast\r\n");
}

#[test]
fn plain_text_gets_nowhere_on_an_encrypted_port() {
    let authority = Authority::new("ca");
    let server = encrypted(&authority).flag("--unix-socket", "socket").start();
    let mut plain = server.connect();
    plain.send("send q x");
    assert!(!plain.rest().contains("+OK"));
    assert_eq!(Connection::unix(server.setup().dir().join("socket")).ask("len q"), "-ERR queue not found");
    assert_eq!(answers(&server, &authority, None), SERVED);
}

#[test]
fn the_http_port_prefers_http2() {
    let authority = Authority::new("ca");
    let server = encrypted(&authority).start();
    for (offered, chosen) in [(&["http/1.1", "h2"][..], Some("h2")), (&["http/1.1"], Some("http/1.1")), (&[], None)] {
        let mut config = client_config(&authority, None);
        config.alpn_protocols = offered.iter().map(|protocol| protocol.as_bytes().to_vec()).collect();
        let mut session = ClientConnection::new(Arc::new(config), server.addr().ip().into()).unwrap();
        session.complete_io(&mut TcpStream::connect(server.http_addr()).unwrap()).unwrap();
        assert_eq!(session.alpn_protocol(), chosen.map(str::as_bytes));
    }
}

#[test]
fn unusable_files_stop_the_start_and_usable_ones_may_come_from_windows() {
    let authority = Authority::new("ca");
    let setup = encrypted(&authority);
    authority.server().save(setup.dir(), "other");
    let refusal = |key, file| setup.clone().set(key, file).refused();
    refusal("tls.key", "other.key").saying("tls.key: other.key is not the key of the first in tls.certificate");
    refusal("tls.key", "server.pem").saying("tls.key: server.pem holds no private key");
    refusal("tls.certificate", "server.key").saying("tls.certificate: server.key holds no whole certificate");
    refusal("tls.client_ca", "absent.pem").saying("tls.client_ca: absent.pem cannot be read");
    Setup::new().set("tls.client_ca", "ca.pem").refused().saying("tls.client_ca needs tls.certificate and tls.key");

    for file in ["server.pem", "server.key"].map(|name| setup.dir().join(name)) {
        fs::write(&file, format!("\u{feff}{}", fs::read_to_string(&file).unwrap().replace('\n', "\r\n"))).unwrap();
    }
    assert_eq!(answers(&setup.start(), &authority, None), SERVED);
}

#[tokio::test]
async fn the_zizq_client_works_a_job_over_mutual_tls() {
    #[derive(serde::Serialize, serde::Deserialize, zizq::JobKind)]
    #[zizq(name = "greet", queue = "mail")]
    struct Greet {
        to: String,
    }

    let authority = Authority::new("ca");
    let server = with_certificates(patient(), &authority).start();
    let client = |role| {
        let Identity { certificate, key } = authority.client(role);
        let builder = zizq::Client::builder().url(format!("https://{}", server.http_addr()));
        builder.ca_certificate(authority.pem()).client_identity(certificate, key).build().unwrap()
    };
    let (producer, consumer) = (client("produce"), client("consume"));

    assert!(consumer.enqueue(Greet { to: "refused".into() }).await.is_err());
    let enqueued = producer.enqueue(Greet { to: "Ada".into() }).await.unwrap();
    let mut stream = consumer.take().await.unwrap();
    let taken = futures_lite::StreamExt::next(&mut stream).await.unwrap().unwrap();
    assert_eq!(taken.id, enqueued.id);
    assert!(producer.report_success(&taken.id).await.is_err());
    consumer.report_success(&taken.id).await.unwrap();
}
