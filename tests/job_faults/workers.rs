//! Workers that hang, crash, race or idle.

use std::collections::BTreeSet;
use std::thread;

use serde_json::{Value, json};

use crate::support::{Server, Setup, wait_until};
use crate::{JobVerbs, id_of, job, json_in, plain};

#[test]
fn of_three_workers_that_hold_a_job_for_long_only_the_one_past_its_timeout_loses_it() {
    let server = Server::start();
    let (mut workers, mut watcher) = ([(); 3].map(|()| server.connect()), server.connect());
    let timeout = json!({"timeout_ms": 2000});
    // The one that is extended was leased first, so it would be the first to time out.
    watcher.enqueue([job("q", "extended", timeout.clone()), job("q", "hung", timeout), plain("q", "untimed")]);
    let jobs = workers.each_mut().map(|worker| worker.take_jobs("q").remove(0));
    wait_until("the hung job times out", || {
        assert_eq!(workers[0].ask(format!("extend {}:{}", id_of(&jobs[0]), jobs[0]["lease"])), "+OK");
        watcher.get(id_of(&jobs[1]))["attempts"] == 1
    });
    let statuses: Vec<_> = watcher.all_jobs().iter().map(|job| job["status"].clone()).collect();
    assert_eq!(statuses, ["in_flight", "scheduled", "in_flight"]);
    assert_eq!(watcher.json(format!("job error {} 1", id_of(&jobs[1])))["error_type"], "Timeout");
}

#[test]
fn a_job_that_crashes_its_worker_dies_alone() {
    for prefetch in [1, 10] {
        let server = Setup::new().set("jobs.lost_delivery_delay", "1ms").start();
        let mut watcher = server.connect();
        let poison = watcher.enqueue(plain("q", "poison"));
        watcher.enqueue((0..10).map(|number| plain("q", number)).collect::<Value>());
        wait_until("only the poison is left, and is dead", || {
            let mut worker = server.connect();
            for job in
                worker.take_jobs(&format!("q {prefetch} 50")).into_iter().take_while(|job| job["payload"] != "poison")
            {
                worker.ack(&[job]);
            }
            worker.reset();
            watcher.count("*") == 1 && watcher.count("status=dead") == 1
        });
        let dead = watcher.get(id_of(&poison));
        assert_eq!(
            (&dead["lost_deliveries"], &dead["attempts"], &dead["purge_at"]),
            (&json!(25), &json!(0), &Value::Null)
        );
        assert_eq!(watcher.json(format!("job error {} 1", id_of(&poison)))["error_type"], "LostDeliveries");
    }
}

#[test]
fn a_bulk_reaches_every_idle_worker() {
    let server = Server::start();
    let queues = server.name_on_each_core("q");
    let mut workers: Vec<_> = (0..300).map(|_| server.connect()).collect();
    for (worker, taken) in workers.iter_mut().zip(["*".into(), queues.join(",")].iter().cycle()) {
        worker.send(format!("take {taken}"));
    }
    server.connect().enqueue((0..300).map(|number| plain(&queues[number % 3], number)).collect::<Value>());
    let payloads = workers.iter_mut().map(|worker| json_in(&worker.reply()).unwrap()[0]["payload"].as_u64().unwrap());
    assert_eq!(payloads.collect::<BTreeSet<_>>().len(), 300);
}

#[test]
fn racing_enqueues_make_one_job_for_each_unique_key() {
    let server = Server::start();
    let race = |racer: u64| {
        let (mut client, mut keys) = (server.connect(), Vec::from_iter(0..200));
        fastrand::Rng::with_seed(racer).shuffle(&mut keys);
        let unique = |key: &i32| job(&format!("q{racer}"), *key, json!({"unique_key": key.to_string()}));
        let replies =
            keys.chunks(1 + racer as usize * 7).map(|keys| client.enqueue(keys.iter().map(unique).collect::<Value>()));
        replies
            .map(|jobs| jobs.as_array().unwrap().iter().filter(|job| job["duplicate"] == false).count())
            .sum::<usize>()
    };
    let created: usize = thread::scope(|scope| {
        let racers: Vec<_> = (0..6).map(|racer| scope.spawn(move || race(racer))).collect();
        racers.into_iter().map(|racer| racer.join().unwrap()).sum()
    });
    assert_eq!((created, server.connect().count("*")), (200, 200));
}

#[test]
fn every_fold_that_races_a_worker_reaches_it_once() {
    let server = Server::start();
    let batch = json!({"batch": {"key": "k", "when": "($existing + $new) | length <= 20", "fold": "$existing + $new"}});
    let mut received = Vec::new();
    thread::scope(|scope| {
        for producer in 0..4 {
            let (mut client, batch) = (server.connect(), &batch);
            scope.spawn(move || {
                (0..100).for_each(|item| _ = client.enqueue(job("q", [producer * 100 + item], batch.clone())))
            });
        }
        let mut worker = server.connect();
        while received.len() < 400 {
            let jobs = worker.take_jobs("q");
            received.extend(jobs[0]["payload"].as_array().unwrap().iter().map(|item| item.as_u64().unwrap()));
            thread::sleep(std::time::Duration::from_millis(3));
            worker.ack(&jobs);
        }
    });
    received.sort_unstable();
    assert_eq!((received, server.connect().count("*")), (Vec::from_iter(0..400), 0));
}
