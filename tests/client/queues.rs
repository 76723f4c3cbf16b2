use std::time::Duration;

use ringpost::Client;
use ringpost::client::Error;
use tokio::task::JoinSet;

use crate::support::{Setup, seeded_rng};
use crate::{soon, start};

#[tokio::test]
async fn a_queue_keeps_any_bytes_in_order() {
    let (_server, client) = start().await;
    let mut rng = seeded_rng();
    let mut bodies = vec![b"".to_vec(), b"\r\n+OK\r\n".to_vec(), vec![0xff; 1 << 20]];
    bodies.extend((0..200).map(|_| (0..rng.usize(..2000)).map(|_| rng.u8(..)).collect()));

    for sent in bodies.iter().map(|body| client.send("q", body)).collect::<Vec<_>>() {
        sent.await.unwrap();
    }
    assert_eq!(client.queue_len("q").await, Ok(bodies.len() as u64));
    assert_eq!(client.peek("q").await, Ok(Some(Vec::new())));
    for body in bodies {
        assert!(client.recv("q").await == Ok(Some(body)));
    }
    assert_eq!(client.recv("q").await, Ok(None));
}

#[tokio::test]
async fn queues_are_made_listed_bound_and_deleted() {
    let (_server, client) = start().await;
    assert_eq!((client.recv("none").await, client.queue_len("none").await), (Ok(None), Ok(0)));
    client.create_queue("empty").await.unwrap();
    client.bind("audit", "orders.*").await.unwrap();
    assert_eq!(client.bindings().await.unwrap(), [("audit".into(), "orders.*".into())]);
    assert_eq!(client.publish("orders.eu", "x").await, Ok(1));
    client.unbind("audit", "orders.*").await.unwrap();
    assert_eq!(client.publish("orders.eu", "y").await, Ok(0));

    assert_eq!(client.queues().await.unwrap(), ["audit", "empty"]);
    assert_eq!(client.info().await.unwrap()["queues"], "2");
    client.send("audit", "z").await.unwrap();
    assert_eq!(client.delete_queue("audit").await, Ok(2));
}

#[tokio::test(flavor = "multi_thread")]
async fn each_of_many_tasks_gets_its_own_replies() {
    let (_server, client) = start().await;
    let task = |task: u32| {
        let client = client.clone();
        async move {
            let queue = format!("q{task}");
            for body in (0..50).map(|n| format!("{task}/{n}")) {
                client.send(&queue, &body).await.unwrap();
                assert_eq!(client.recv(&queue).await, Ok(Some(body.into())));
                // A caller that has left must not shift the replies of the others.
                drop(client.queue_len(&queue));
            }
        }
    };
    soon((0..100).map(task).collect::<JoinSet<_>>().join_all()).await;
}

#[tokio::test]
async fn a_waiting_poll_holds_up_nothing() {
    let (_server, client) = start().await;
    assert_eq!(client.poll_timeout("q", Duration::from_millis(5)).await, Ok(None));
    let others = async {
        client.ping().await.unwrap();
        client.send("q", "at last").await
    };
    assert_eq!(soon(async { tokio::join!(client.poll("q"), others) }).await, (Ok("at last".into()), Ok(())));
}

#[tokio::test]
async fn a_cancelled_poll_leaves_no_answer_for_the_next() {
    let (_server, client) = start().await;
    assert!(tokio::time::timeout(Duration::from_millis(50), client.poll("never")).await.is_err());
    client.send("q", "mine").await.unwrap();
    assert_eq!(soon(client.poll("q")).await, Ok("mine".into()));
}

#[tokio::test]
async fn refusals_are_typed_and_spare_the_connection() {
    let server = Setup::new().flag("--capacity", 1).flag("--max-capacity", 1).set("limits.max_queues", 3).start();
    let client = Client::connect(server.addr()).await.unwrap();
    client.bind("q", "t").await.unwrap();
    client.send("q", "fits").await.unwrap();

    assert!(matches!(client.send("q", "over").await, Err(Error::QueueFull(_))));
    assert!(matches!(client.publish("t", "over").await, Err(Error::QueueFull(why)) if why.ends_with(": q")));
    assert!(matches!(client.send("two words", "x").await, Err(Error::Invalid(_))));
    assert!(matches!(client.send("a\r\ndel q", "x").await, Err(Error::Invalid(_))));
    assert_eq!(client.recv("q").await, Ok(Some("fits".into())));
}

#[tokio::test]
async fn an_oversized_message_is_refused_by_name() {
    let (_server, client) = start().await;
    for bytes in [(1 << 20) + 1, 20 << 20] {
        let outcome = client.send("q", vec![0; bytes]).await;
        assert!(matches!(outcome, Err(Error::Invalid(_))), "{bytes} bytes: {outcome:?}");
    }
}
