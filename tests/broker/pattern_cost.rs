//! The limit on the matching work that one `pub` can cause.

use crate::support::{Connection, Setup};

/// Sends `request_count` requests, and returns how many were accepted. The others must exceed the cost limit.
#[track_caller]
fn count_accepted(client: &mut Connection, request_count: usize, build_request: impl Fn(usize) -> String) -> usize {
    let replies = client.ask_all((0..request_count).map(build_request));
    let refusals: Vec<_> = replies.iter().filter(|reply| *reply != "+OK").collect();
    assert!(refusals.iter().all(|reply| reply.starts_with("-ERR too many patterns that one topic")), "{}", refusals[0]);
    request_count - refusals.len()
}

#[test]
fn patterns_that_one_topic_must_be_tested_against_are_limited() {
    let server = Setup::new().memory().start();
    let mut client = server.connect();
    let cases: [fn(usize) -> String; 4] = [
        |index| format!(r"rsub \w+\d{{200}}[{index}-]"),
        |index| format!(r"rsub ^shared\.\w+\d{{200}}[{index}-]"),
        // Every literal is distinct, but one topic can contain them all.
        |index| format!(r"rsub {index}\w+\d{{200}}"),
        |index| format!("psub *{}[{index}]", "?".repeat(200)),
    ];
    for build_request in cases {
        let accepted_count = count_accepted(&mut client, 300, build_request);
        assert!((50..200).contains(&accepted_count), "{}: {accepted_count}", build_request(0));
        assert_eq!(server.info().number("patterns"), accepted_count as u64);
        // A second subscriber to an existing pattern adds no matching work.
        let mut other = server.connect();
        assert_eq!(other.ask_all([build_request(0), "unsub".into()]), ["+OK"; 2]);
        assert_eq!(client.ask("unsub"), "+OK");
    }
}

#[test]
fn bindings_are_limited_and_unbinding_frees_capacity() {
    let server = Setup::new().memory().start();
    let mut client = server.connect();
    let build_binding = |index| format!("q{index} *{}[{index}]", "?".repeat(200));
    let accepted_count = count_accepted(&mut client, 200, |index| format!("bind {}", build_binding(index)));
    assert!((50..200).contains(&accepted_count), "{accepted_count}");
    assert_eq!(client.list("queues").len(), accepted_count);
    assert_eq!(client.ask(format!("unbind {}", build_binding(0))), "+OK");
    assert_eq!(client.ask(format!("bind {}", build_binding(199))), "+OK");
}

#[test]
fn patterns_with_distinct_literal_text_are_not_limited() {
    let server = Setup::new().memory().cores(1).start();
    let mut client = server.connect();
    assert_eq!(count_accepted(&mut client, 3000, |index| format!(r"rsub \w+\.user{index}\.\d+")), 3000);
    assert_eq!(count_accepted(&mut client, 3000, |index| format!(r"rsub ^tenant{index}\.\w+\d{{20}}")), 3000);
    client.converse(&[("pub eu.user7.1 x", "+eu.user7.1:x\r\n+OK 1")]);
}

/// A distinct name of 4 to `length_max` letters for each `index`.
fn build_name(index: usize, length_max: usize) -> String {
    let mut rng = fastrand::Rng::with_seed(index as u64);
    let digits = (0..4).map(|exponent| char::from(b'a' + (index / 26usize.pow(exponent) % 26) as u8));
    digits.chain((4..rng.usize(4..=length_max)).map(|_| rng.lowercase())).collect()
}

#[test]
fn unanchored_literals_of_many_lengths_fit_up_to_max_patterns() {
    const PATTERN_COUNT: usize = 12_000;
    let cases: [fn(usize) -> String; 5] = [
        |index| format!(r"rsub orders\.{}\.\w+", build_name(index, 14)),
        |index| format!(r"rsub orders\.{}\.\w+\.v{}$", build_name(index / 4, 40), index % 4),
        // Many of these literals are prefixes of others.
        |index| format!(r"rsub tenant\.customer{index}\w*\d"),
        |index| format!("psub *.{}.[a-z][a-z][a-z].*", build_name(index, 60)),
        |index| format!("bind q *.{}.[a-z][a-z][a-z].*", build_name(index, 60)),
    ];
    for build_request in cases {
        let server = Setup::new().memory().cores(1).set("limits.max_patterns", PATTERN_COUNT).start();
        let mut client = server.connect();
        assert_eq!(count_accepted(&mut client, PATTERN_COUNT, build_request), PATTERN_COUNT, "{}", build_request(0));
        assert_eq!(client.ask(build_request(PATTERN_COUNT)), "-ERR too many patterns");
    }
}

#[test]
fn literals_that_are_prefixes_of_each_other_are_all_counted() {
    let server = Setup::new().memory().cores(1).start();
    let alphabet: String = ('a'..='z').chain('A'..='Z').collect();
    // The topic `alphabet` contains all 702 of these literals.
    let build_request = |index: usize| format!(r"rsub {}\d{{60}}", &alphabet[index % 26..][..=index / 26]);
    let accepted_count = count_accepted(&mut server.connect(), 26 * 27, build_request);
    assert!((400..600).contains(&accepted_count), "{accepted_count}");
}
