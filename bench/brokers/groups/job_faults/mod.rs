//! Loads and faults that have brought other job servers down, at full size.

mod clock;
mod cron;
mod fake_clock;
mod floods;
mod jq;
mod workers;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::connection::Connection;
use crate::http;
use crate::scenario::Group;
use crate::server::Server;

pub fn group() -> Group {
    let scenarios = floods::scenarios().into_iter().chain(workers::idle()).chain([cron::rare_expressions()]);
    Group::new("job-faults", "Hard loads for jobs", scenarios.chain(jq::scenarios()))
}

/// These mostly sleep.
pub fn clocks() -> Group {
    let scenarios = clock::scenarios().into_iter().chain(workers::poison()).chain([cron::crashes()]);
    Group::new("clocks", "Jobs through downtime and jumps of the clock", scenarios)
}

/// The jobs that a query selects, in order of id.
fn list(server: &Server, query: &str) -> Result<Vec<Value>> {
    let mut page = http::call_json(server, &format!("GET /jobs?{query}&limit=1000"), "")?;
    Ok(serde_json::from_value(page["jobs"].take())?)
}

/// Sends a text verb whose reply is JSON.
fn ask(connection: &mut Connection, request: &str) -> Result<Value> {
    let reply = connection.call(request)?;
    serde_json::from_str(&reply).context(reply)
}
