//! Jobs as JSON, and the few things that scenarios read back from it.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use memchr::memmem;

use crate::dialect::body;
use crate::http;
use crate::server::Server;

/// What precedes each id in a reply. No payload here has a field of that name.
pub const ID_FIELD: &str = "\"id\":\"";
pub const SMALL_PAYLOAD: usize = 80;
pub const LARGE_PAYLOAD: usize = 4096;
const ID_BYTES: usize = 25;

/// An object of exactly `size` bytes, with `number` as its `n`.
pub fn payload(number: usize, size: usize) -> String {
    let opening = format!(r#"{{"n":{number},"to":"ada@example.com","text":""#);
    format!("{opening}{}\"}}", body(number, size - opening.len() - 2))
}

/// `more_fields` is empty, or starts with a comma.
pub fn encode(queue: &str, payload: &str, more_fields: &str) -> String {
    format!(r#"{{"queue":"{queue}","type":"email","payload":{payload}{more_fields}}}"#)
}

pub fn array(jobs: impl Iterator<Item = String>) -> String {
    format!("[{}]", jobs.collect::<Vec<_>>().join(","))
}

/// The name of a job queue. Successive ones belong to successive cores.
pub fn queue(server: &Server, index: usize) -> String {
    server.name_on_core(&format!("jobs{index}."), index)
}

/// The ids in some whole jobs, found without parsing, which would cost more than the server spends.
pub fn ids(json: &[u8]) -> impl Iterator<Item = &[u8]> {
    memmem::find_iter(json, ID_FIELD).filter_map(|field| json[field + ID_FIELD.len()..].get(..ID_BYTES))
}

pub fn count(server: &Server, query: &str) -> Result<usize> {
    let reply = http::call_json(server, &format!("GET /jobs/count?{query}"), "")?;
    Ok(reply["count"].as_u64().context("the reply has no count")? as usize)
}

/// The time since the Unix epoch, which `ready_at` and cron go by.
pub fn wall_clock() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
