use std::fs;

use ringpost::client::{ClientBuilder, Error, Event};
use ringpost::{Client, Router, Worker};

use crate::support::pki::Authority;
use crate::support::{Server, Setup};
use crate::{numbered, soon};

fn with_tokens() -> Server {
    let setup = Setup::new()
        .toml(r#"access.tokens = [{ file = "admin", roles = ["admin"] }, { file = "producer", roles = ["produce"] }]"#);
    fs::write(setup.dir().join("admin"), "admin-0123456789abcdef0123456789").unwrap();
    fs::write(setup.dir().join("producer"), "producer-0123456789abcdef0123456").unwrap();
    setup.start()
}

fn holding(token_file: &str, server: &Server) -> ClientBuilder {
    Client::builder(server.addr()).token(fs::read_to_string(server.setup().dir().join(token_file)).unwrap())
}

#[tokio::test]
async fn a_token_is_checked_at_once_and_its_roles_at_each_call() {
    let server = with_tokens();
    assert!(matches!(Client::connect(server.addr()).await, Err(Error::Denied(_))));
    assert!(matches!(Client::builder(server.addr()).token("wrong").connect().await, Err(Error::Denied(_))));
    assert!(!format!("{:?}", holding("admin", &server)).contains("admin-"));

    let producer = holding("producer", &server).connect().await.unwrap();
    producer.send("q", "x").await.unwrap();
    producer.enqueue(&numbered(1)).await.unwrap();
    assert!(matches!(producer.recv("q").await, Err(Error::Denied(_))));
    assert!(matches!(soon(Worker::new(&producer, Router::new()).run()).await, Err(Error::Denied(_))));
    assert_eq!(holding("admin", &server).connect().await.unwrap().poll("q").await, Ok("x".into()));
}

#[tokio::test]
async fn a_subscriber_presents_its_token_again_and_ends_once_it_is_withdrawn() {
    let mut server = with_tokens();
    let mut subscriber = holding("admin", &server).connect().await.unwrap().subscribe("t").await.unwrap();
    server.restart_on_same_ports();
    assert_eq!(soon(subscriber.next()).await, Some(Ok(Event::Gap)));

    fs::write(server.setup().dir().join("admin"), "another-0123456789abcdef01234567").unwrap();
    server.restart_on_same_ports();
    assert!(matches!(soon(subscriber.next()).await, Some(Err(Error::Denied(_)))));
    assert_eq!(subscriber.next().await, None);
}

#[tokio::test]
async fn mutual_tls_admits_only_the_right_certificates() {
    let (authority, stranger) = (Authority::new("ours"), Authority::new("theirs"));
    let setup = Setup::new().toml(
        r#"tls = { certificate = "server.pem", key = "server.key", client_ca = "ca.pem" }
           access.certificates = [{ name = "app", roles = ["admin"] }]"#,
    );
    authority.server().save(setup.dir(), "server");
    fs::write(setup.dir().join("ca.pem"), authority.pem()).unwrap();
    let server = setup.start();
    let connect = |trusted: &Authority, issuer: &Authority| {
        let identity = issuer.client("app");
        let as_windows_saves = |pem: String| format!("\u{feff}{}", pem.replace('\n', "\r\n"));
        let builder =
            Client::builder(format!("localhost:{}", server.addr().port())).tls(as_windows_saves(trusted.pem()));
        builder.identity(as_windows_saves(identity.certificate), as_windows_saves(identity.key)).connect()
    };

    let client = connect(&authority, &authority).await.unwrap();
    let body = vec![7; 1 << 20];
    client.send("q", &body).await.unwrap();
    assert!(client.poll("q").await == Ok(body));

    assert!(matches!(connect(&stranger, &authority).await, Err(Error::Tls(_))));
    assert!(matches!(connect(&authority, &stranger).await, Err(Error::Tls(_))));
    let anonymous = Client::builder(server.addr()).tls(authority.pem()).connect().await;
    assert!(matches!(anonymous, Err(Error::Tls(_) | Error::Denied(_))), "{anonymous:?}");
    assert!(matches!(Client::builder(server.addr()).tls("not PEM").connect().await, Err(Error::Tls(_))));
    assert!(Client::connect(server.addr()).await.unwrap_err().to_string().contains("TLS"));
}
