use std::time::Duration;

use ringpost::Client;
use ringpost::client::Error;

use crate::relay::Relay;
use crate::support::{Server, Setup};
use crate::{soon, start, until};

#[tokio::test]
async fn a_send_whose_reply_is_lost_fails_and_is_not_repeated() {
    let (server, direct) = start().await;
    let relay = Relay::to(server.addr()).await;
    let client = Client::connect(relay.addr).await.unwrap();

    relay.drop_replies();
    let sent = client.send("q", "once");
    until(async || direct.queue_len("q").await == Ok(1)).await;
    relay.cut();

    assert!(matches!(soon(sent).await, Err(Error::Interrupted(_))));
    assert_eq!(client.queue_len("q").await, Ok(1));
}

#[tokio::test]
async fn a_silent_server_times_out() {
    let server = Server::start();
    let relay = Relay::to(server.addr()).await;
    let impatient = || Client::builder(relay.addr).timeout(Duration::from_millis(200)).connect();
    let mut client = None;
    // On a loaded machine, even a good connection can take longer than that.
    until(async || client.insert(impatient().await).is_ok()).await;

    relay.drop_replies();
    let silence = soon(client.unwrap().unwrap().ping()).await;
    assert_eq!(silence, Err(Error::Interrupted("no answer in 200ms".into())));
    assert!(matches!(soon(impatient()).await, Err(Error::Unreachable(_))));
}

#[tokio::test]
async fn calls_fail_while_the_server_is_down_and_work_once_it_is_back() {
    let (mut server, client) = start().await;
    client.send("q", "kept").await.unwrap();
    assert_eq!(client.poll_timeout("other", Duration::ZERO).await, Ok(None));

    server.kill();
    until(async || matches!(client.ping().await, Err(Error::Unreachable(_)))).await;
    server.restart_on_same_ports();

    assert_eq!(client.queue_len("q").await, Ok(1));
    assert_eq!(client.poll("q").await, Ok("kept".into()), "the spare connection from before is not used");
}

#[tokio::test]
async fn what_was_sent_outlives_the_client() {
    let (_server, client) = start().await;
    let sent: Vec<_> = (0..5000).map(|_| client.send("q", "x")).collect();
    drop(client);
    for sent in sent {
        assert_eq!(soon(sent).await, Ok(()));
    }
}

#[tokio::test]
async fn a_path_is_a_unix_socket() {
    let setup = Setup::new();
    let path = setup.dir().join("ringpost.sock");
    let _server = setup.flag("--unix-socket", path.display()).start();
    assert_eq!(Client::connect(path.display()).await.unwrap().ping().await, Ok(()));
}

#[tokio::test]
async fn a_wrong_address_says_what_is_wrong() {
    let server = Server::start();
    for address in ["localhost".into(), server.http_url()] {
        assert!(Client::connect(address).await.unwrap_err().to_string().contains("HOST:PORT"));
    }
    let error = Client::connect(server.http_addr()).await.unwrap_err();
    assert!(error.to_string().contains("text port"), "{error}");
}

#[tokio::test]
async fn an_oversized_request_fails_alone_and_the_other_calls_keep_their_order() {
    let (_server, client) = start().await;
    let body_sizes = [1, 100_000, 2 << 20, 2, 100_001, 32 << 20, 2 << 20, 3];
    let replies = body_sizes.map(|size| (size, client.send("q", vec![b'x'; size])));
    for (size, reply) in replies {
        match soon(reply).await {
            Err(Error::Invalid(_)) if size > 1 << 20 => {}
            result => assert_eq!(result, Ok(()), "size={size}"),
        }
    }
    let stored_sizes: Vec<_> = client.recv_many("q", 10).await.unwrap().iter().map(Vec::len).collect();
    assert_eq!(stored_sizes, [1, 100_000, 2, 100_001, 3]);
}
