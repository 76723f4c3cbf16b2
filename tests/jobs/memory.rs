//! Small requests that could make the server hold a great deal.

use serde_json::json;

use crate::fixture::{Api, job};
use crate::support::{Setup, wait_until};

fn with_little_memory() -> Api {
    Api::with(Setup::new().memory().flag("--max-memory", "64MiB"))
}

#[test]
fn a_bulk_whose_reply_would_be_huge_is_refused_and_its_batch_stays_open() {
    let api = Api::start();
    let batched = |padding: usize| {
        let [when, fold] = ["true", "1"].map(|program| format!("{program}{}", " ".repeat(padding)));
        job(json!({"batch": {"key": "k", "when": when, "fold": fold}}))
    };
    api.expect(201, "POST /jobs", batched(60_000));
    api.refused(413, "POST /jobs/bulk", json!({"jobs": vec![batched(0); 1000]}));
    assert_eq!(api.expect(200, "POST /jobs", batched(0))["folded"], true);
}

#[test]
fn cron_ticks_that_do_not_fit_together_fire_apart() {
    let api = with_little_memory();
    let entry = |name: String, fields| json!({"name": name, "expression": "* * * * * *", "job": job(fields)});
    let heavy = json!({"unique_key": "heavy", "payload": "x".repeat(1_000_000)});
    let mut entries: Vec<_> = (0..36).map(|number| entry(number.to_string(), heavy.clone())).collect();
    entries.push(entry("small".into(), json!({"queue": "small"})));
    entries.into_iter().for_each(|entry| drop(api.expect(201, "POST /crons/g/entries", entry)));
    wait_until("the small entry fires", || api.count("queue=small") > 0);
}
