//! The statuses and shapes of the cron routes.

use serde_json::{Value, json};

use crate::fixture::{Api, each, job, keys};

fn entry(name: &str, expression: &str) -> Value {
    json!({"name": name, "expression": expression, "job": job(json!({"payload": {"from": name}}))})
}

#[test]
fn registering_again_keeps_the_schedule_and_an_operators_pause() {
    let mut api = Api::start();
    let schedule = json!({"timezone": "Europe/London", "entries": [entry("b", "0 9 1 1 *"), entry("a", "@yearly")]});
    let group = api.expect(200, "PUT /crons/night%2Fly", schedule.clone());
    assert_eq!(keys(&group), ["entries", "name", "paused", "timezone"]);
    assert_eq!((&group["name"], each(&group["entries"], "name")), (&json!("night/ly"), json!(["b", "a"])));
    assert_eq!(keys(&group["entries"][0]), ["expression", "job", "name", "next_enqueue_at", "paused"]);
    assert_eq!(group["entries"][0]["job"]["payload"], json!({"from": "b"}));

    let paused = api.expect(200, "PATCH /crons/night%2Fly", json!({"paused": true}));
    assert!(paused["paused_at"].is_u64() && paused["timezone"] == "Europe/London", "{paused}");
    api.server.restart();
    assert_eq!(api.expect(200, "PUT /crons/night%2Fly", schedule), paused);
    assert_eq!(api.expect(200, "PATCH /crons/night%2Fly", json!({"timezone": null})).get("timezone"), None);
}

#[test]
fn entries_come_and_go_one_at_a_time() {
    let api = Api::start();
    api.expect(201, "POST /crons/g/entries", entry("a", "@yearly"));
    api.refused(409, "POST /crons/g/entries", entry("a", "@yearly"));
    api.expect(200, "PUT /crons/g/entries/b", entry("b", "@yearly"));
    let paused = api.expect(200, "PATCH /crons/g/entries/b", json!({"paused": true}));
    assert_eq!((&paused["paused"], &paused), (&json!(true), &api.get("/crons/g/entries/b")));
    api.expect(204, "DELETE /crons/g/entries/a", Value::Null);
    assert_eq!(api.get("/crons/g")["entries"], json!([paused]));
    for (method, body) in [("GET", Value::Null), ("PATCH", json!({"paused": true})), ("DELETE", Value::Null)] {
        api.refused(404, &format!("{method} /crons/g/entries/a"), body.clone());
        api.refused(404, &format!("{method} /crons/other"), body);
    }
    assert_eq!(api.expect(200, "DELETE /crons", Value::Null), json!({"deleted": 1}));
}

#[test]
fn a_bad_definition_stores_nothing() {
    let api = Api::start();
    let with = |field: &str, value: Value| {
        let mut entry = entry("a", "@yearly");
        entry[field] = value;
        entry
    };
    let bad = [
        with("expression", json!("often")),
        with("expression", json!("0 0 30 2 *")),
        with("timezone", json!("Mars/Olympus")),
        with("name", json!("")),
        with("job", job(json!({"ready_at": 1}))),
        with("job", job(json!({"queue": "a,b"}))),
    ];
    for bad in bad {
        api.refused(400, "POST /crons/g/entries", bad.clone());
        api.refused(400, "PUT /crons/g", json!({"entries": [entry("good", "@yearly"), bad]}));
    }
    api.refused(400, "PUT /crons/g", json!({"entries": [entry("a", "@yearly"), entry("a", "@daily")]}));
    api.refused(400, "PUT /crons/g", json!({}));
    api.refused(400, "PUT /crons/g/entries/other", entry("a", "@yearly"));
    assert_eq!(api.get("/crons"), json!({"crons": []}));
}

#[test]
fn a_step_larger_than_its_field_is_refused() {
    let api = Api::start();
    for (template, field, period) in [
        ("*/N * * * * *", "second", 60),
        ("*/N * * * *", "minute", 60),
        ("0 5,10/N * * * *", "minute", 60),
        ("0 0-23/N * * *", "hour", 24),
        ("0 0 /N * *", "day-of-month", 31),
        ("0 0 1 jan-dec/N *", "month", 12),
        ("0 0 * * */N", "day-of-week", 7),
        ("0 0 * * MON-FRI/N#2", "day-of-week", 7),
    ] {
        let with_step = |step: u32| entry("e", &template.replace("/N", &format!("/{step}")));
        api.expect(200, "PUT /crons/g/entries/e", with_step(period));
        for step in [period + 1, 90] {
            let error = api.refused(400, "PUT /crons/g/entries/e", with_step(step));
            assert!(
                error.contains(&format!("step {step} exceeds the {period} values of the {field} field")),
                "{error}"
            );
        }
    }
}
