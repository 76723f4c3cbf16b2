//! Subscribing by glob and by regular expression.

use std::time::Duration;

use crate::support::{Server, Setup, wait_until};

/// Checks which topics a subscription hears.
#[track_caller]
fn assert_hears(server: &Server, subscription: &str, heard: &[&str], unheard: &[&str]) {
    let mut client = server.connect();
    assert_eq!(client.ask(subscription), "+OK", "{subscription}");
    for topic in heard {
        client.converse(&[(&format!("pub {topic} x"), &format!("+{topic}:x\r\n+OK 1"))]);
    }
    for topic in unheard {
        assert_eq!(client.ask(format!("pub {topic} x")), "+OK 0", "{subscription} heard {topic}");
    }
    assert_eq!(client.ask("unsub"), "+OK");
}

#[test]
fn a_glob_matches_the_whole_name() {
    let server = Server::start();
    assert_hears(&server, "psub news.*", &["news.", "news.uk", "news.uk.art"], &["news", "newsXuk", "my.news.uk"]);
    assert_hears(&server, "psub *.uk", &[".uk", "news.uk"], &["news.uk.art"]);
    assert_hears(&server, "psub h?t", &["hat", "h.t"], &["ht", "heat", "Hat"]);
    assert_hears(&server, "psub v[0-9a]", &["v0", "v9", "va"], &["vb", "v10", "v"]);
    assert_hears(&server, "psub v[^0-9]", &["va"], &["v1"]);
    assert_hears(&server, r"psub a\*", &["a*"], &["ab", r"a\*"]);
    assert_hears(&server, "psub plain", &["plain"], &["plainer"]);
}

#[test]
fn a_regular_expression_is_unanchored_and_takes_the_rest_of_the_line() {
    let server = Server::start();
    assert_hears(&server, "rsub err(or)?", &["err", "app.error.db"], &["ERR", "er"]);
    assert_hears(&server, r"rsub ^log\.\d+$", &["log.1", "log.22"], &["log.1x", "xlog.1"]);
    assert_hears(&server, "rsub ^a ?b$", &["ab"], &["a", "axb"]);
    assert_hears(&server, "rsub ^one|two$", &["one.x", "x.two"], &["x.one"]);
}

#[test]
fn a_connection_gets_one_delivery_for_each_subscription_that_matches() {
    let server = Server::start();
    let mut client = server.connect();
    client.ask_all(["sub news", "psub n*", "psub n*", "psub *s", "rsub ew", "psub other*"]);
    client.converse(&[("pub news x", "+news:x\r\n+news:x\r\n+news:x\r\n+news:x\r\n+OK 4"), ("topics", "+news(1)")]);
    assert_eq!(client.list("subs").len(), 5);
}

#[test]
fn overlapping_subscriptions_keep_a_publishers_order() {
    let server = Server::start();
    let mut subscriber = server.connect();
    subscriber.ask_all(["sub t", "psub t*"]);
    assert_eq!(server.connect().ask_all(["pub t 1", "pub t 2"]), ["+OK 2"; 2]);
    subscriber.expect("+t:1\r\n+t:1\r\n+t:2\r\n+t:2\r\n");
}

#[test]
fn each_kind_of_subscription_has_its_own_opposite() {
    let server = Server::start();
    let (mut subscriber, mut publisher) = (server.connect(), server.connect());
    subscriber.ask_all(["sub t", "psub t", "psub t*", "psub ?", "rsub t", "rsub ^t", "rsub t$"]);
    for (request, left) in [("punsub t", 6), ("runsub t", 5), ("unsub t", 4), ("punsub", 2), ("runsub", 0)] {
        assert_eq!(subscriber.ask(request), "+OK");
        assert_eq!(publisher.ask("pub t x"), format!("+OK {left}"), "after {request}");
        subscriber.expect("+t:x\r\n".repeat(left));
    }
}

#[test]
fn a_pattern_is_in_force_on_every_core_once_it_has_answered() {
    let server = Setup::new().cores(5).start();
    let topics = server.name_on_each_core("t");
    let (mut subscriber, mut publisher) = (server.connect(), server.connect());
    for topic in topics.iter().cycle().take(50) {
        assert_eq!(subscriber.ask("psub t*"), "+OK");
        assert_eq!(publisher.ask(format!("pub {topic} heard")), "+OK 1");
        assert_eq!(subscriber.reply(), format!("+{topic}:heard"));
        assert_eq!(subscriber.ask("punsub t*"), "+OK");
        assert_eq!(publisher.ask(format!("pub {topic} unheard")), "+OK 0");
    }
}

#[test]
fn a_change_of_patterns_keeps_its_place_in_a_pipeline() {
    let server = Server::start();
    let mut client = server.connect();
    for t in server.name_on_each_core("t") {
        client.write(format!("pub {t} a\r\nrsub ^t\r\npub {t} b\r\nrunsub ^t\r\npub {t} c\r\n"));
        client.expect(format!("+OK 0\r\n+OK\r\n+{t}:b\r\n+OK 1\r\n+OK\r\n+OK 0\r\n"));
    }
}

#[test]
fn a_pattern_outlives_one_of_its_subscribers_and_ends_with_the_last() {
    let server = Server::start();
    let mut subscribers: Vec<_> = (0..6).map(|_| server.connect()).collect();
    subscribers.iter_mut().for_each(|subscriber| assert_eq!(subscriber.ask("psub t*"), "+OK"));
    let mut publisher = server.connect();
    while subscribers.pop().is_some() {
        for topic in server.name_on_each_core("t") {
            let expected = format!("+OK {}", subscribers.len());
            wait_until(&expected, || publisher.ask(format!("pub {topic} x")) == expected);
        }
    }
}

#[test]
fn a_pattern_delivery_whose_topic_holds_a_colon_carries_its_length() {
    let server = Server::start();
    server.connect().converse(&[
        ("psub user*", "+OK"),
        ("pub user:7 a:b", ">user:7 3\r\na:b\r\n+OK 1"),
        ("pub user7 a:b", "+user7:a:b\r\n+OK 1"),
    ]);
}

#[test]
fn a_missing_broken_or_huge_pattern_is_refused_on_one_line() {
    let server = Server::start();
    let mut client = server.connect();
    let deep = format!("rsub {}a{}", "(".repeat(5000), ")".repeat(5000));
    for request in ["psub", "rsub", "rsub (", "rsub a{2,1}", r"rsub (a)\1", "rsub (a{1000}){1000}", &deep] {
        let reply = client.ask(request);
        assert!(reply.starts_with("-ERR "), "{request:.40}: {reply}");
        assert_eq!(client.ask("subs"), "+");
    }
}

#[test]
fn a_glob_full_of_stars_does_not_stall_a_core() {
    let server = Server::start();
    assert_hears(&server, &format!("psub {}b", "*a".repeat(60)), &[], &[&"a".repeat(255)]);
}

#[test]
fn a_pub_is_answered_though_trying_the_bindings_takes_more_than_a_turn() {
    let server = Setup::new().memory().cores(1).start();
    let mut client = server.connect();
    // With no plain text in them, all must be tried for every topic.
    let glob = |n: u32| format!("{n:015b}").replace('0', "?").replace('1', "[^a]");
    client.ask_all((0..17_000).map(|n| format!("bind q{} {}", n % 500, glob(n))));
    client.converse(&[("sub t", "+OK"), ("pub t x", "+t:x\r\n+OK 1")]);
    assert_eq!(client.ask_all(["pub u 1", "pub u 2", "ping"]), ["+OK 0", "+OK 0", "+PONG"]);
}

#[test]
fn ten_thousand_patterns_do_not_slow_topics_that_match_none() {
    let server = Setup::new().memory().start();
    let mut publisher = server.connect();
    // Processor time, unlike the clock, does not depend on what else the machine is doing.
    let mut cost_of_round = |round: u32| {
        let before = server.cpu_time();
        let replies = publisher.ask_all((0..40_000).map(|n| format!("pub fresh.{round}.{n} x")));
        assert!(replies.iter().all(|reply| reply == "+OK 0"));
        server.cpu_time() - before
    };
    let without = cost_of_round(0);
    let mut subscriber = server.connect();
    let subscribe = |n| if n % 10 == 0 { format!(r"rsub ^user\.{n}\.") } else { format!("psub user.{n}.*") };
    assert!(subscriber.ask_all((0..10_000).map(subscribe)).iter().all(|reply| reply == "+OK"));
    let with = cost_of_round(1);
    // Trying each pattern in turn would cost hundreds of times more.
    assert!(with < 10 * without + Duration::from_millis(200), "{with:?} with patterns, {without:?} without");
}
