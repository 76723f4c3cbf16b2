//! The in-process broker, through its public API.

#![cfg(feature = "local")]

use std::cell::RefCell;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use futures_lite::future::{block_on, poll_once};
use ringpost::Pattern;
use ringpost::local::{Broker, PollError, Poller, Publisher, Subscription};

fn waiting<T>(subscription: &Subscription<T>) -> Vec<T> {
    std::iter::from_fn(|| subscription.try_poll().ok()).collect()
}

#[test]
fn each_kind_of_subscription_gets_its_topics() {
    let broker = Broker::new();
    let exact = broker.subscribe("orders.eu");
    let glob = broker.subscribe_pattern(Pattern::glob("orders.*").unwrap());
    let regex = broker.subscribe_pattern(Pattern::regex("eu|uk").unwrap());
    let custom = broker.subscribe_matching(|topic: &str| topic.len() == 4);

    let reached = ["orders.eu", "orders.us", "duke", "other"].map(|topic| broker.publish(topic, topic));

    assert_eq!(reached, [3, 1, 2, 0]);
    assert_eq!(waiting(&exact), ["orders.eu"]);
    assert_eq!(waiting(&glob), ["orders.eu", "orders.us"]);
    assert_eq!(waiting(&regex), ["orders.eu", "duke"]);
    assert_eq!(waiting(&custom), ["duke"]);
}

#[test]
fn dropping_the_last_clone_unsubscribes_and_frees_the_backlog() {
    let (broker, message) = (Broker::new(), Arc::new(()));
    let all = [
        broker.subscribe("t"),
        broker.subscribe_pattern(Pattern::glob("*").unwrap()),
        broker.subscribe_matching(|_: &str| true),
    ];
    let kept = all[0].clone();
    assert_eq!(broker.publish("t", Arc::clone(&message)), 3);
    drop(all);
    assert_eq!(broker.publish("t", Arc::clone(&message)), 1);
    drop(kept);
    assert_eq!(broker.publish("t", Arc::clone(&message)), 0);
    assert_eq!(Arc::strong_count(&message), 1);
}

#[test]
fn a_subscriber_that_never_reads_holds_up_nobody() {
    let broker = Broker::new();
    let (idle, busy) = (broker.subscribe("t"), broker.subscribe("t"));
    for n in 0..100_000 {
        broker.publish("t", n);
        assert_eq!(busy.poll(), Some(n));
    }
    assert_eq!(idle.backlog(), 100_000);
}

#[test]
fn every_form_of_poll_tells_empty_from_closed() {
    let broker = Broker::new();
    let subscription = broker.subscribe("t");
    assert_eq!(subscription.try_poll(), Err(PollError::Empty));
    assert_eq!(subscription.poll_timeout(Duration::from_millis(1)), Err(PollError::Empty));
    assert_eq!(block_on(poll_once(subscription.poll_async())), None);

    (1..=2).for_each(|n| assert!(broker.publish_deferred("t", n)));
    drop(broker);
    assert_eq!(block_on(subscription.poll_async()), Some(1));
    assert_eq!(subscription.poll_timeout(Duration::MAX), Ok(2));

    assert_eq!(subscription.poll(), None);
    assert_eq!(block_on(subscription.poll_async()), None);
    assert_eq!(subscription.try_poll(), Err(PollError::Closed));
    assert_eq!(subscription.poll_timeout(Duration::from_secs(60)), Err(PollError::Closed));
}

#[test]
fn close_waits_until_all_is_read_and_then_refuses() {
    let broker = Broker::new();
    let subscription = broker.subscribe("t");
    (0..1000).for_each(|n| assert!(broker.publish_deferred("t", n)));
    thread::scope(|scope| {
        let reader = scope.spawn(|| subscription.clone().collect::<Vec<_>>());
        broker.close();
        assert_eq!(subscription.backlog(), 0);
        assert_eq!(reader.join().unwrap(), (0..1000).collect::<Vec<_>>());
    });
    assert_eq!((broker.publish("t", 0), broker.publish_deferred("t", 0)), (0, false));
    assert_eq!(broker.subscribe("t").poll(), None);
}

#[test]
fn a_timed_close_discards_and_counts_what_is_unread() {
    let broker = Broker::new();
    let subscription = broker.subscribe("t");
    for n in 0..500 {
        broker.publish("t", n);
        broker.publish_deferred("t", n);
    }
    assert_eq!(broker.close_timeout(Duration::ZERO), 1000);
    assert_eq!(subscription.poll(), None);
}

#[test]
fn what_was_accepted_during_a_close_arrives_once_and_in_order() {
    for deferred in [false, true].repeat(10) {
        let broker = Broker::new();
        let subscription = broker.subscribe_pattern(Pattern::regex(r"^t\d").unwrap());
        let offer = |from: usize, n: usize| match deferred {
            true => broker.publish_deferred("t1", (from, n)),
            false => broker.publish("t1", (from, n)) == 1,
        };
        thread::scope(|scope| {
            let publishers =
                [0, 1, 2].map(|from| scope.spawn(move || (0..5000).take_while(|&n| offer(from, n)).count()));
            let mut seen = [0; 3];
            for (index, (from, n)) in subscription.enumerate() {
                assert_eq!(n, seen[from]);
                seen[from] += 1;
                if index == 100 {
                    scope.spawn(|| broker.close());
                }
            }
            assert_eq!(publishers.map(|publisher| publisher.join().unwrap()), seen);
        });
    }
}

#[test]
fn a_panicking_matcher_does_not_strand_later_deferred_messages() {
    let broker = Broker::new();
    let subscription = broker.subscribe_matching(|topic: &str| topic.parse::<u8>().unwrap() > 0);
    broker.publish_deferred("not a number", 1);
    broker.publish_deferred("7", 2);
    assert_eq!(subscription.poll(), Some(2));
}

#[test]
fn a_message_may_own_a_subscription() {
    #[derive(Clone)]
    struct Carrier(Subscription<Carrier>);

    let broker = Broker::new();
    let carrier = Carrier(broker.subscribe("inner"));
    assert_eq!(carrier.0.backlog(), 0);
    assert_eq!(broker.publish("nobody", carrier), 0);
    assert_eq!(broker.publish("inner", Carrier(broker.subscribe("other"))), 0);
}

#[test]
fn fakes_stand_in_for_both_ends() {
    fn relay(from: &dyn Poller<u8>, to: &dyn Publisher<u8>) {
        while let Ok(n) = from.try_poll() {
            to.publish("doubled", n * 2);
        }
    }
    struct Fake(RefCell<Vec<u8>>);
    impl Poller<u8> for Fake {
        fn poll(&self) -> Option<u8> {
            self.0.borrow_mut().pop()
        }
    }
    impl Publisher<u8> for Fake {
        fn publish(&self, _: &str, message: u8) -> usize {
            self.0.borrow_mut().push(message);
            1
        }
    }

    let (broker, sink) = (Broker::new(), Fake(RefCell::default()));
    let subscription = broker.subscribe("doubled");
    relay(&Fake(RefCell::new(vec![2, 1])), &broker);
    relay(&subscription, &sink);
    assert_eq!(sink.0.into_inner(), [4, 8]);
}

#[test]
fn waiting_tasks_miss_no_wake_up() {
    let broker = Broker::new();
    let (requests, answers) = (broker.subscribe("request"), broker.subscribe("answer"));
    let echo = async || {
        while let Some(n) = requests.poll_async().await {
            broker.publish("answer", n);
        }
    };
    thread::scope(|scope| {
        (0..3).for_each(|_| drop(scope.spawn(|| block_on(echo()))));
        for n in 0..2000 {
            broker.publish("request", n);
            assert_eq!(block_on(answers.poll_async()), Some(n));
        }
        broker.close();
    });
}
