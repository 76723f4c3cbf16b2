//! The JSON behind the dashboard's charts and tables. Its shapes are declared for the page in `history.js` and
//! `listings.js`, and are no part of the public API.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use hyper::StatusCode;
use serde_json::{Value, json};

use crate::http::metrics::recorded;
use crate::http::response::{self, Response};
use crate::job::{Status, Totals};
use crate::job_ops::Jobs;
use crate::metrics::{Counter, EntryMetrics, Latencies, ShardReport, TopKSubject};
use crate::shard::Core;

const ROWS_MAX: usize = 100;

/// Running totals, from which the page works out rates and percentiles. It costs the same for any number of queues.
pub async fn overview(core: &Core, jobs: &Jobs) -> Response {
    let Totals { counts, events, .. } = jobs.queues.get_totals().await;
    let cores = core.collect_reports().await;
    let ShardReport { stats, queues, messages, .. } = ShardReport::sum_reports(&cores);
    let load = |ShardReport { stats, connections, cpu_time, .. }: &ShardReport| json!({"requests": stats.count_requests(), "connections": connections, "cpu_us": cpu_time.as_micros()});
    let shared = core.get_shared();
    let (memory_bytes, memory_limit_bytes) = (core.get_memory().get_used_bytes(), core.get_memory().get_limit());
    reply(json!({
        "version": env!("CARGO_PKG_VERSION"),
        "storage": if core.get_config().storage.memory { "memory" } else { "log" },
        "uptime_ms": (core.get_now() - shared.started).as_secs_f64() * 1e3,
        "memory_bytes": memory_bytes,
        "memory_limit_bytes": memory_limit_bytes,
        "disk_bytes": shared.log_bytes.load(Ordering::Relaxed),
        "queues": queues,
        "queued_messages": messages,
        "cores": cores.iter().map(load).collect::<Value>(),
        "messages": {
            "sent": stats.get_count(Counter::MessagesSent),
            "received": stats.get_count(Counter::MessagesReceived),
            "published": stats.get_count(Counter::MessagesPublished),
            "delivered": stats.get_count(Counter::Deliveries),
        },
        "jobs": by_status(counts),
        "job_events": {"enqueued": events.enqueued, "completed": events.completed, "failed": events.failed},
        "request_latency": histogram(stats.iter_command_latencies().map(|(_, latencies)| latencies).chain(stats.get_http_latencies())),
        "sync_latency": histogram(stats.get_sync_latencies()),
    }))
}

/// The largest of those whose names hold the query's `search`.
pub async fn listing(core: &Core, subject: TopKSubject, query: &str) -> Response {
    let search = form_urlencoded::parse(query.as_bytes()).find_map(|(key, value)| (key == "search").then_some(value));
    let survey = core.scan_top_k(subject, &search.unwrap_or_default(), ROWS_MAX).await;
    let row = |(name, figures): (&str, &EntryMetrics)| match figures {
        EntryMetrics::Queue(queue) => json!({
            "name": name,
            "messages": queue.messages,
            "bytes": queue.bytes,
            "sent": queue.sent,
            "received": queue.received,
        }),
        EntryMetrics::Topic { subscribers } => json!({"name": name, "subscribers": subscribers}),
        EntryMetrics::JobQueue(queue) => json!({
            "name": name,
            "paused": queue.paused,
            "jobs": by_status(queue.counts),
            "oldest_ready_age_ms": queue.oldest_ready_age_ms,
        }),
    };
    reply(json!({"rows": survey.iter_largest().map(row).collect::<Value>(), "total": survey.match_count}))
}

fn by_status(counts: [u64; Status::ALL.len()]) -> Value {
    Status::ALL.into_iter().map(|status| (status.as_str(), counts[status as usize])).collect()
}

/// Pairs of microseconds and count, ascending, to two significant digits so that they stay few.
fn histogram<'a>(parts: impl IntoIterator<Item = &'a Latencies>) -> Value {
    let mut counts = BTreeMap::new();
    for (latency_ns, count) in parts.into_iter().flat_map(recorded) {
        let step = 10_u64.pow(latency_ns.max(100).ilog10() - 1);
        *counts.entry((latency_ns + step / 2) / step * step).or_insert(0) += count;
    }
    counts.into_iter().map(|(latency_ns, count): (u64, u64)| json!([latency_ns as f64 / 1e3, count])).collect()
}

fn reply(body: Value) -> Response {
    response::with_body(StatusCode::OK, "application/json", body.to_string())
}
