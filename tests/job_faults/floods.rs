//! Work on a great many jobs at once, beside which everything else goes on.

use std::thread;

use serde_json::{Value, json};

use crate::support::{Connection, Server, wait_until};
use crate::{JobVerbs, job, now_ms, plain};

const FLOOD: u64 = 30_000;

fn flood(client: &mut Connection, make: impl Fn(u64) -> Value) {
    for start in (0..FLOOD).step_by(5000) {
        client.enqueue((start..start + 5000).map(&make).collect::<Value>());
    }
}

#[test]
fn jobs_that_fall_due_together_come_none_early_and_hold_up_no_other_queue() {
    let server = Server::start();
    let mut client = server.connect();
    let due = now_ms() + 2000;
    flood(&mut client, |number| job("flood", number, json!({"ready_at": due})));
    client.enqueue(job("lone", 0, json!({"ready_at": due + 100})));
    for queue in ["flood", "lone"] {
        let job = &client.take_jobs(queue)[0];
        assert!(job["dequeued_at"].as_u64() >= job["ready_at"].as_u64(), "{job}");
        server.assert_healthy();
    }
    wait_until("all are ready", || client.count("status=ready") == FLOOD - 1);
}

#[test]
fn bulk_changes_count_exactly_while_other_queues_flow() {
    let server = Server::start();
    let (mut operator, mut other) = (server.connect(), server.connect());
    let queues = server.name_on_each_core("q");
    flood(&mut operator, |number| plain(&queues[number as usize % 3], json!({"even": number % 2 == 0})));
    thread::scope(|scope| {
        let operating = scope.spawn(|| {
            let all = format!("queue={}", queues.join(","));
            assert_eq!(operator.count(&format!("{all}&filter=.even")), FLOOD / 2);
            // Those that move into a queue of the filter still match it, and must not be counted again.
            let moved = operator
                .json(format!("job patch-all {all}&filter=.even {}", json!({"queue": queues[1], "priority": 1})));
            assert_eq!(moved["patched"], FLOOD / 2);
            assert_eq!(operator.count(&format!("queue={}", queues[1])), FLOOD / 2 + FLOOD / 6);
            assert_eq!(operator.json("job delete-all priority=1")["deleted"], FLOOD / 2);
            assert_eq!(operator.count(&all), FLOOD / 2);
        });
        while !operating.is_finished() {
            other.enqueue(plain("other", 0));
            let jobs = other.take_jobs("other");
            other.ack(&jobs);
            server.assert_healthy();
        }
    });
}

#[test]
fn many_cron_entries_that_are_due_together_each_fire_despite_one_that_cannot() {
    let server = Server::start();
    let mut client = server.connect();
    // It passes its trial, and fails on the open job.
    let batch = json!({"batch": {"key": "k", "when": "true", "fold": "$existing + $new"}});
    client.enqueue(job("open", "text", batch.clone()));
    let entry = |number: u64| {
        let unique = job("ticks", number, json!({"unique_key": number.to_string()}));
        json!({"name": number.to_string(), "expression": "* * * * * *", "job": if number == 7 { job("open", 1, batch.clone()) } else { unique }})
    };
    client.json(format!("cron put g {}", json!({"entries": (0..2000).map(entry).collect::<Value>()})));
    wait_until("the others fire", || client.count("queue=ticks") == 1999);
    server.wait_for_log("a cron entry missed its run");
}
