//! Jobs under the faults that users of other brokers have met: crashes, full disks, bad workers and floods.
//!
//! These run the real binary at a small size. `bench/` has the same scenarios at full size, with their timings, and the
//! crate's own simulation has those that need a power cut or a clock that jumps.

#[path = "../support/mod.rs"]
pub mod support;

mod crashes;
mod floods;
mod resources;
mod workers;

use serde_json::{Value, json};
use support::Connection;

/// A job for `queue` whose payload is `payload`, with the fields of `more` added.
fn job(queue: &str, payload: impl Into<Value>, more: Value) -> Value {
    let mut job = json!({"queue": queue, "type": "work", "payload": payload.into()});
    job.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
    job
}

fn plain(queue: &str, payload: impl Into<Value>) -> Value {
    job(queue, payload, Value::Null)
}

fn id_of(job: &Value) -> &str {
    job["id"].as_str().unwrap()
}

fn now_ms() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64
}

/// The JSON in a reply, unless it is an error.
fn json_in(reply: &str) -> Option<Value> {
    Some(serde_json::from_str(reply.strip_prefix('$')?.split_once('\n')?.1).unwrap())
}

trait JobVerbs {
    fn json(&mut self, request: impl AsRef<str>) -> Value;

    fn enqueue(&mut self, jobs: impl Into<Value>) -> Value {
        self.json(format!("enqueue {}", jobs.into()))
    }

    fn get(&mut self, id: &str) -> Value {
        self.json(format!("job get {id}"))
    }

    fn count(&mut self, query: &str) -> u64 {
        self.json(format!("job count {query}"))["count"].as_u64().unwrap()
    }

    /// Every job, in order of id.
    fn all_jobs(&mut self) -> Vec<Value> {
        let (mut jobs, mut query) = (Vec::new(), Some("limit=2000".to_string()));
        while let Some(page) = query.map(|query| self.json(format!("job list {query}"))) {
            jobs.extend_from_slice(page["jobs"].as_array().unwrap());
            query = page["pages"]["next"].as_str().map(|link| link.split_once('?').unwrap().1.into());
        }
        jobs
    }

    /// Nothing if the wait ends first.
    fn take_jobs(&mut self, arguments: &str) -> Vec<Value>;

    fn ack(&mut self, jobs: &[Value]);
}

impl JobVerbs for Connection {
    #[track_caller]
    fn json(&mut self, request: impl AsRef<str>) -> Value {
        let reply = self.ask(request);
        json_in(&reply).unwrap_or_else(|| panic!("expected JSON, got {reply}"))
    }

    #[track_caller]
    fn take_jobs(&mut self, arguments: &str) -> Vec<Value> {
        match self.ask(format!("take {arguments}")).as_str() {
            "-ERR empty" => Vec::new(),
            reply => serde_json::from_value(json_in(reply).unwrap_or_else(|| panic!("{reply}"))).unwrap(),
        }
    }

    #[track_caller]
    fn ack(&mut self, jobs: &[Value]) {
        let ids: Vec<_> = jobs.iter().map(id_of).collect();
        assert_eq!(self.ask(format!("ack {}", ids.join(" "))), format!("+OK {}", jobs.len()));
    }
}

/// Takes and acknowledges until nothing is ready, and says how many that was.
fn drain(client: &mut Connection, queues: &str) -> usize {
    let batches = std::iter::repeat_with(|| {
        let jobs = client.take_jobs(&format!("{queues} 500 0"));
        if !jobs.is_empty() {
            client.ack(&jobs);
        }
        jobs.len()
    });
    batches.take_while(|taken| *taken > 0).sum()
}
