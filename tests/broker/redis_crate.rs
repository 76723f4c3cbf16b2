//! The `redis` crate, unchanged, in both versions of RESP.

use redis::{Commands, Connection};

use crate::support::{Server, WAIT_TIMEOUT};

fn in_both_versions(test: impl Fn(&dyn Fn() -> Connection)) {
    for query in ["", "?protocol=resp3"] {
        let server = Server::start();
        let client = redis::Client::open(format!("redis://{}/{query}", server.addr())).unwrap();
        test(&|| client.get_connection().unwrap());
    }
}

#[test]
fn raw_commands_work() {
    in_both_versions(|connect| {
        let redis = &mut connect();
        redis::cmd("send").arg("q").arg(b"\x00\r\n\xff").exec(redis).unwrap();
        assert_eq!(redis::cmd("len").arg("q").query(redis), Ok(1));
        assert_eq!(redis::cmd("queues").query(redis), Ok(vec!["q".to_owned()]));
        assert_eq!(redis::cmd("recv").arg("q").query(redis), Ok(b"\x00\r\n\xff".to_vec()));
        assert_eq!(redis::cmd("poll").arg("q").arg(5).query(redis), Ok(None::<String>));
        assert_eq!(redis::cmd("recv").arg("other").exec(redis).unwrap_err().detail(), Some("queue not found"));
        let info: redis::InfoDict = redis::cmd("info").query(redis).unwrap();
        assert_eq!(info.get("server"), Some("ringpost".to_owned()));
    });
}

#[test]
fn pipelines_work() {
    in_both_versions(|connect| {
        let mut pipeline = redis::pipe();
        for n in 0..500 {
            pipeline.cmd("send").arg(format!("q{n}")).arg(n).ignore().cmd("recv").arg(format!("q{n}"));
        }
        assert_eq!(pipeline.query(&mut connect()), Ok((0..500).collect::<Vec<u32>>()));
    });
}

#[test]
fn its_own_publish_and_subscribe_api_works() {
    in_both_versions(|connect| {
        let (mut listener, mut publisher) = (connect(), connect());
        let mut subscriber = listener.as_pubsub();
        subscriber.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
        subscriber.subscribe("news").unwrap();
        subscriber.psubscribe("user:*").unwrap();

        assert_eq!(publisher.publish("news", "a"), Ok(1));
        let message = subscriber.get_message().unwrap();
        assert_eq!((message.get_channel_name(), message.get_payload_bytes()), ("news", &b"a"[..]));
        assert_eq!(publisher.publish("user:7", "b"), Ok(1));
        let message = subscriber.get_message().unwrap();
        assert_eq!((message.get_channel_name(), message.get_pattern()), ("user:7", Ok("user:*".to_owned())));

        // Dropping it unsubscribes from everything, and counts the confirmations.
        drop(subscriber);
        assert_eq!(publisher.publish("news", "c"), Ok(0));
        assert_eq!(redis::cmd("ping").query(&mut listener), Ok("PONG".to_owned()));
    });
}
