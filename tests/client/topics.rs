use futures_lite::StreamExt;
use ringpost::client::{Error, Event, Message};
use ringpost::{Client, Pattern, Subscriber};

use crate::relay::Relay;
use crate::{soon, start, until};

fn message(topic: &str, body: impl Into<Vec<u8>>) -> Event {
    Event::Message(Message { topic: topic.into(), body: body.into() })
}

async fn next(subscriber: &mut Subscriber) -> Event {
    soon(subscriber.next()).await.unwrap().unwrap()
}

#[tokio::test]
async fn names_globs_and_expressions_deliver_until_removed() {
    let (_server, client) = start().await;
    let (glob, regex) = (Pattern::glob("orders.*").unwrap(), Pattern::regex(r"\d{3}| ").unwrap());
    let mut subscriber = client.subscribe("a(1):b").await.unwrap();
    subscriber.subscribe(glob.clone()).await.unwrap();
    subscriber.subscribe(regex.clone()).await.unwrap();
    assert!(matches!(subscriber.subscribe("two\nlines").await, Err(Error::Invalid(_))));
    assert_eq!(client.topics().await.unwrap(), [("a(1):b".into(), 1)]);

    for topic in ["a(1):b", "orders.eu", "room101x"] {
        assert_eq!(client.publish(topic, b"\xff\r\n").await, Ok(1));
        assert_eq!(next(&mut subscriber).await, message(topic, b"\xff\r\n"));
    }

    subscriber.unsubscribe(glob).await.unwrap();
    subscriber.unsubscribe(regex).await.unwrap();
    assert_eq!(client.publish("orders.101", "x").await, Ok(0));
    drop(subscriber);
    until(async || client.publish("a(1):b", "x").await == Ok(0)).await;
}

#[tokio::test]
async fn deliveries_keep_their_order_across_a_change_of_subscriptions() {
    let (_server, client) = start().await;
    let mut subscriber = client.subscribe("t").await.unwrap();
    for n in 0..2000 {
        client.publish("t", n.to_string()).await.unwrap();
        if n % 500 == 499 {
            subscriber.subscribe(format!("other{n}")).await.unwrap();
        }
    }
    let events: Vec<_> = soon(subscriber.take(2000).try_collect()).await.unwrap();
    assert_eq!(events, (0..2000).map(|n| message("t", n.to_string())).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_restart_shows_as_a_gap_after_which_all_is_subscribed_again() {
    let (mut server, client) = start().await;
    let mut subscriber = client.subscribe("kept").await.unwrap();
    subscriber.subscribe(Pattern::regex("^re").unwrap()).await.unwrap();
    subscriber.subscribe("removed.not").await.unwrap();
    subscriber.unsubscribe("removed.not").await.unwrap();

    server.restart_on_same_ports();
    assert_eq!(next(&mut subscriber).await, Event::Gap);

    for topic in ["kept", "removed.not"] {
        assert_eq!(client.publish(topic, "x").await, Ok(1));
        assert_eq!(next(&mut subscriber).await, message(topic, "x"));
    }
}

#[tokio::test]
async fn subscribing_on_a_cut_connection_still_tells_of_the_gap() {
    let (server, client) = start().await;
    let relay = Relay::to(server.addr()).await;
    let mut subscriber = Client::connect(relay.addr).await.unwrap().subscribe("a").await.unwrap();

    relay.cut();
    soon(subscriber.subscribe("b")).await.unwrap();
    client.publish("b", "x").await.unwrap();

    assert_eq!([next(&mut subscriber).await, next(&mut subscriber).await], [Event::Gap, message("b", "x")]);
}
