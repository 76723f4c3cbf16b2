//! The transcripts in `docs/protocol.md` are true.

use std::collections::HashMap;

use crate::support::{Setup, encode_resp};

const PAGE: &str = include_str!("../../docs/protocol.md");

/// Each line is `NAME> REQUEST`, `NAME* WORDS OF A RESP REQUEST` or `NAME< REPLY LINE`. A name is a connection.
fn replay(transcript: &str) {
    let server = Setup::new().start();
    let mut connections = HashMap::new();
    for line in transcript.lines() {
        println!("{line}");
        let (head, text) = line.split_once(' ').unwrap();
        let (name, direction) = head.split_at(head.len() - 1);
        let client = connections.entry(name).or_insert_with(|| server.connect());
        match direction {
            ">" => client.send(text),
            "*" => client.write(encode_resp(text.split(' '))),
            "<" => assert_eq!(client.line(), text),
            _ => panic!("not a line of a transcript"),
        }
    }
    for (name, mut client) in connections {
        client.half_close();
        assert_eq!(client.rest(), "", "the transcript leaves out something that {name:?} was sent");
    }
}

#[test]
fn every_transcript_replays() {
    let transcripts: Vec<_> =
        PAGE.split("```transcript\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
    assert!(transcripts.len() > 5);
    transcripts.into_iter().for_each(replay);
}

#[test]
fn every_verb_that_help_lists_is_on_the_page() {
    let page = PAGE.to_lowercase();
    for line in Setup::new().start().connect().list("help") {
        let verb = line.split(' ').next().unwrap();
        assert!(page.contains(&format!("`{verb}`")) || page.contains(&format!("`{verb} ")), "{verb}");
    }
}
