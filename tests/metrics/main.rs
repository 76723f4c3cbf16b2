//! `GET /metrics` tells the truth, agrees with `info`, and stays small.

#[path = "../support/mod.rs"]
pub mod support;

use std::collections::BTreeMap;

use serde_json::{Value, json};
use support::{Server, Setup, http, wait_until};

/// Samples by their name and labels, without the common prefix.
struct Scrape(BTreeMap<String, f64>);

impl Scrape {
    fn of(server: &Server) -> Self {
        let response = http(server.http_addr(), "GET /metrics", &[("Accept", "text/plain;version=0.0.4")], "");
        assert_eq!(response.header("content-type"), Some("text/plain; version=0.0.4; charset=utf-8"));
        let mut samples = BTreeMap::new();
        for line in response.text().lines().filter(|line| !line.starts_with('#')) {
            let (series, value) = line.strip_prefix("ringpost_").unwrap().rsplit_once(' ').unwrap();
            assert_eq!(samples.insert(series.to_owned(), value.parse().unwrap()), None, "{series} comes twice");
        }
        Self(samples)
    }

    #[track_caller]
    fn assert(&self, expected: &[(&str, u64)]) {
        for &(series, value) in expected {
            assert_eq!(self.0.get(series), Some(&(value as f64)), "{series}");
        }
    }

    /// The queues that have a series of this metric.
    fn queues(&self, metric: &str) -> Vec<&str> {
        let prefix = format!("{metric}{{queue=\"");
        self.0.keys().filter_map(|series| series.strip_prefix(&prefix)?.strip_suffix("\"}")).collect()
    }
}

#[track_caller]
fn call(server: &Server, request: &str, body: Value) {
    let response = http(server.http_addr(), request, &[], body.to_string());
    assert!(response.status < 300, "{request}: {}", response.text());
}

fn enqueue(server: &Server, queues: impl IntoIterator<Item = impl AsRef<str>>) {
    let jobs: Vec<_> =
        queues.into_iter().map(|queue| json!({"queue": queue.as_ref(), "type": "t", "payload": 1})).collect();
    call(server, "POST /jobs/bulk", json!({"jobs": jobs}));
}

#[test]
fn queues_and_topics_are_counted_as_info_counts_them() {
    let server = Setup::new().flag("--capacity", 3).flag("--max-capacity", 3).start();
    let (mut client, mut subscriber) = (server.connect(), server.connect());
    subscriber.ask("sub news");
    for command in
        ["send q a", "send q b", "send q c", "send q refused", "recv q", "send r a", "pub news x", "pub void x"]
    {
        client.ask(command);
    }
    let info = client.info();
    let scrape = Scrape::of(&server);
    for (series, key, value) in [
        ("queues", "queues", 2),
        ("topics", "topics", 1),
        ("messages", "messages", 3),
        ("messages_sent_total", "messages_sent", 4),
        ("messages_received_total", "messages_received", 1),
        ("messages_published_total", "messages_published", 2),
        ("deliveries_total", "deliveries", 1),
        ("refused_total{reason=\"queue_full\"}", "refused_queue_full", 1),
    ] {
        scrape.assert(&[(series, value)]);
        assert_eq!(info.number(key), value, "{key}");
    }
    scrape.assert(&[
        ("queue_messages{queue=\"q\"}", 2),
        ("queue_sent_total{queue=\"q\"}", 3),
        ("queue_received_total{queue=\"q\"}", 1),
        ("command_duration_seconds_count{verb=\"send\"}", 5),
        ("command_duration_seconds_bucket{verb=\"send\",le=\"+Inf\"}", 5),
        ("storage_state{state=\"ok\"}", 1),
        ("storage_state{state=\"full\"}", 0),
    ]);
    assert!(scrape.0["disk_available_bytes"] > 0.0 && scrape.0["core_cpu_seconds_total{core=\"2\"}"] > 0.0);
}

#[test]
fn a_restart_does_not_count_the_backlog_as_new_traffic() {
    let mut server = Server::start();
    let mut client = server.connect();
    for command in ["send q a", "send q b", "send q c", "recv q"] {
        client.ask(command);
    }
    server.restart();
    server.connect().ask("send q d");
    Scrape::of(&server).assert(&[
        ("queue_messages{queue=\"q\"}", 3),
        ("queue_sent_total{queue=\"q\"}", 1),
        ("queue_received_total{queue=\"q\"}", 0),
    ]);
}

#[test]
fn jobs_are_counted_by_queue_and_in_all() {
    let server = Server::start();
    enqueue(&server, ["mail", "mail", "mail", "mail", "video"]);
    call(&server, "POST /queues/video/pause", Value::Null);
    let mut worker = server.connect();
    let taken: Value = serde_json::from_str(&worker.ask_body("take mail 3")).unwrap();
    let id = |index: usize| taken[index]["id"].as_str().unwrap();
    worker.ask(format!("ack {}", id(0)));
    call(&server, &format!("POST /jobs/{}/failure", id(1)), json!({"message": "no", "kill": true}));
    Scrape::of(&server).assert(&[
        ("jobs{status=\"ready\"}", 2),
        ("jobs_enqueued_total", 5),
        ("job_queue_jobs{queue=\"mail\",status=\"ready\"}", 1),
        ("job_queue_jobs{queue=\"mail\",status=\"in_flight\"}", 1),
        ("job_queue_jobs{queue=\"mail\",status=\"dead\"}", 1),
        ("job_queue_enqueued_total{queue=\"mail\"}", 4),
        ("job_queue_delivered_total{queue=\"mail\"}", 3),
        ("job_queue_completed_total{queue=\"mail\"}", 1),
        ("job_queue_failed_total{queue=\"mail\"}", 1),
        ("job_queue_died_total{queue=\"mail\"}", 1),
        ("job_queue_paused{queue=\"video\"}", 1),
        ("http_request_duration_seconds_count", 3),
    ]);

    drop(worker);
    wait_until("the lost delivery is counted", || Scrape::of(&server).0["jobs_lost_deliveries_total"] == 1.0);
    wait_until("the ready jobs age", || Scrape::of(&server).0["jobs_oldest_ready_age_seconds"] >= 1.0);
    assert!(Scrape::of(&server).0["sync_duration_seconds_count"] > 0.0);

    call(&server, "POST /queues/mail/pause", Value::Null);
    let scrape = Scrape::of(&server);
    scrape.assert(&[("jobs_oldest_ready_age_seconds", 0)]);
    assert!(scrape.0["job_queue_oldest_ready_age_seconds{queue=\"mail\"}"] >= 1.0);
}

#[test]
fn cron_ticks_are_counted() {
    let server = Server::start();
    let job = json!({"queue": "q", "type": "t", "payload": 1});
    call(&server, "PUT /crons/g/entries/e", json!({"name": "e", "expression": "* * * * * *", "job": job}));
    wait_until("a tick is counted", || Scrape::of(&server).0["cron_ticks_total"] > 0.0);
    Scrape::of(&server).assert(&[("cron_entries", 1)]);
}

#[test]
fn only_the_largest_queues_get_series_however_many_there_are() {
    // Enough for several slices on each core.
    const QUEUES: usize = 10_000;
    let server = Setup::new().memory().cores(2).set("http.metrics_queues", 3).start();
    let names = || (0..QUEUES).chain([17, 4_500, 9_999]).map(|number| format!("q{number}"));
    server.connect().ask_all(names().map(|name| format!("send {name} x")));
    enqueue(&server, names());

    let scrape = Scrape::of(&server);
    assert_eq!(scrape.queues("queue_messages"), ["q17", "q4500", "q9999"]);
    assert_eq!(scrape.queues("job_queue_paused"), ["q17", "q4500", "q9999"]);
    let all = QUEUES as u64;
    scrape.assert(&[("queues", all), ("job_queues", all), ("messages", all + 3), ("jobs{status=\"ready\"}", all + 3)]);

    for subject in ["queues", "job-queues"] {
        let found = http(server.http_addr(), &format!("GET /overview/{subject}?search=999"), &[], "").json();
        assert_eq!((&found["total"], &found["rows"][0]["name"]), (&json!(19), &json!("q9999")));
    }
}
