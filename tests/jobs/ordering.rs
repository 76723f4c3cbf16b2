//! One connection's pipelined job verbs take effect in order, and their replies arrive in order.

use serde_json::{Value, json};

use crate::fixture::{Api, each, id, job};
use crate::support::{Connection, Setup, seeded_rng};

#[track_caller]
fn read_json(connection: &mut Connection) -> Value {
    let reply = connection.reply();
    serde_json::from_str(reply.split_once("\r\n").unwrap_or_else(|| panic!("{reply}")).1).unwrap()
}

fn format_enqueue(queue: &str, payload: usize) -> String {
    format!("enqueue {}\n", job(json!({"queue": queue, "payload": payload})))
}

#[test]
fn blocked_worker_receives_pipelined_enqueues_in_order_across_cores() {
    let api = Api::with(Setup::new().cores(4));
    let (mut producer, mut worker) = (api.server.connect(), api.server.connect());
    let (mut queues, mut random) = (api.server.name_on_each_core("q"), seeded_rng());
    for _ in 0..50 {
        random.shuffle(&mut queues);
        worker.send("take * 1");
        producer.write(queues.iter().zip(0..).map(|(queue, index)| format_enqueue(queue, index)).collect::<String>());
        assert_eq!(each(&read_json(&mut worker), "payload"), json!([0]));
        worker.send("take * 10 0");
        assert_eq!(each(&read_json(&mut worker), "payload"), json!([1, 2, 3]));
        queues.iter().for_each(|_| drop(read_json(&mut producer)));
    }
}

#[test]
fn later_command_does_not_overtake_enqueues_that_wait_for_an_fsync() {
    let api = Api::with(Setup::new().cores(2));
    let (mut producer, mut observer) = (api.server.connect(), api.server.connect());
    let queues = api.server.name_on_each_core("q");
    for round in 1..=20 {
        observer.send("poll signal");
        // Separate writes, so that the server reads some while others are in flight.
        (0..20).for_each(|index| producer.write(format_enqueue(&queues[index % 2], index)));
        producer.send("send signal go");
        observer.reply();
        observer.send("job count");
        assert_eq!(read_json(&mut observer)["count"], round * 20);
        let replies: Vec<_> = (0..20).map(|_| read_json(&mut producer)).collect();
        assert!(replies.is_sorted_by(|a, b| id(a) < id(b)));
        assert!(producer.reply().starts_with("+OK"));
    }
}

#[test]
fn fold_is_not_overtaken_by_thousands_of_later_enqueues() {
    let api = Api::with(Setup::new().cores(2));
    let (mut producer, mut observer) = (api.server.connect(), api.server.connect());
    for round in 0..6 {
        let batch = json!({"key": format!("key{round}"), "when": "true", "fold": "$existing + $new"});
        let open_batch = api.enqueue(json!({"payload": [1], "batch": batch}));
        let queue = format!("later{round}");
        observer.write(format!("take {queue} 1\njob get {}\n", id(&open_batch)));
        let fold = format!("enqueue {}\n", job(json!({"payload": [2], "batch": batch})));
        producer.write(fold + &format_enqueue(&queue, 0).repeat(3500));
        read_json(&mut observer);
        assert_eq!(read_json(&mut observer)["payload"], json!([1, 2]));
        (0..=3500).for_each(|_| drop(producer.reply()));
    }
}

#[test]
fn ack_is_answered_while_the_take_behind_it_blocks() {
    let api = Api::start();
    let mut worker = api.server.connect();
    api.enqueue(json!({}));
    worker.send("take *");
    let taken = read_json(&mut worker);
    worker.write(format!("ack {}\ntake *\nping\n", id(&taken[0])));
    assert_eq!(worker.reply(), "+OK 1");
    let next = api.enqueue(json!({}));
    assert_eq!(id(&read_json(&mut worker)[0]), id(&next));
    assert_eq!(worker.reply(), "+PONG");
}

#[test]
fn overlapping_enqueues_under_one_key_create_one_job() {
    let api = Api::start();
    let mut producer = api.server.connect();
    (0..100).for_each(|_| producer.send(format!("enqueue {}", job(json!({"unique_key": "k"})))));
    producer.half_close();
    let duplicates: Vec<_> = (0..100).map(|_| read_json(&mut producer)["duplicate"] == true).collect();
    assert!(!duplicates[0] && !duplicates[1..].contains(&false));
}

#[test]
fn job_is_found_by_its_lease_only_while_that_is_current() {
    let api = Api::start();
    let mut worker = api.server.connect();
    let created = api.enqueue(json!({}));
    worker.send("take *");
    let (id, lease) = (id(&created), read_json(&mut worker)[0]["lease"].as_u64().unwrap());
    assert_eq!(api.get(&format!("/jobs/{id}/leases/{lease}"))["status"], "in_flight");
    worker.send(format!("job get {id}:{lease}"));
    assert_eq!(read_json(&mut worker)["lease"], lease);
    api.refused(404, &format!("GET /jobs/{id}/leases/{}", lease + 1), Value::Null);
    api.fail(&created, json!({"message": "m"}));
    assert!(worker.ask(format!("job get {id}:{lease}")).starts_with("-ERR missing: "));
}
