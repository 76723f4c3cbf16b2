//! `info`: the server's figures as `key:value` lines.

use std::fmt::Display;
use std::sync::atomic::Ordering;

use base64::Engine;
use hdrhistogram::serialization::{Serializer, V2DeflateSerializer};

use super::responder::Responder;
use crate::config::SyncMode;
use crate::job::{Status, Totals};
use crate::job_ops::Jobs;
use crate::log::Health;
use crate::metrics::{Counter, LATENCY_NS_MAX, Latencies, ShardReport};
use crate::protocol::{Framing, OwnedRequest, Reply};
use crate::service::ShardContext;

/// ZigMQ's clients insist on this first line, and on the four after it.
const BANNER: &str = "ZigMQ 0.6.0";

struct Lines(Vec<String>);

impl Lines {
    fn add(&mut self, key: impl Display, value: impl Display) {
        self.0.push(format!("{key}:{value}"));
    }
}

pub async fn write_info(responder: Responder<'_>, request: &OwnedRequest) {
    let cores = responder.core.collect_reports().await;
    let sum = ShardReport::sum_reports(&cores);
    let mut lines = Lines(vec![BANNER.into()]);
    let wants_histograms = request.arguments().next().is_some_and(|word| word.eq_ignore_ascii_case(b"latency"));
    if !wants_histograms {
        responder.core.with_context(|context| add_server_metrics(&mut lines, context, &sum, &cores));
        add_job_metrics(&mut lines, &Jobs::new(responder.core.clone()).queues.get_totals().await);
    }
    let commands = sum.stats.iter_command_latencies().map(|(verb, latencies)| (verb.name(), latencies));
    let others = [("http", sum.stats.get_http_latencies()), ("sync", sum.stats.get_sync_latencies())];
    for (name, latencies) in commands.chain(others.into_iter().filter_map(|(name, used)| Some((name, used?)))) {
        if wants_histograms {
            lines.add(format_args!("histogram_{name}_ns"), encode(latencies));
        } else {
            lines.add(format_args!("latency_{name}_us"), summarise(latencies));
        }
    }
    lines.add("end", "info");
    match request.framing {
        Framing::Line => responder.write_reply(Reply::List(&lines.0), Framing::Line),
        Framing::Resp => responder.write_reply(Reply::Body((lines.0.join("\r\n") + "\r\n").as_bytes()), Framing::Resp),
    }
}

fn add_server_metrics(lines: &mut Lines, context: &ShardContext, sum: &ShardReport, cores: &[ShardReport]) {
    let (config, shared) = (&context.config, &context.shared);
    lines.add("queues", sum.queues);
    lines.add("topics", sum.topics);
    lines.add("initial_capacity", config.queues.capacity);
    lines.add("max_capacity", config.queues.max_capacity);
    lines.add("server", "ringpost");
    lines.add("version", env!("CARGO_PKG_VERSION"));
    lines.add("cores", cores.len());
    lines.add("io_backend", crate::runtime::get_io_backend());
    lines.add("tzdb_version", crate::zone::get_tzdb_version());
    lines.add("uptime_seconds", (context.get_now() - shared.started).as_secs());
    lines.add("connections", sum.connections);
    lines.add("messages", sum.messages);
    lines.add("waiters", sum.waiters);
    lines.add("patterns", shared.pattern_count.load(Ordering::Relaxed));
    lines.add("memory_used_bytes", context.memory.get_used_bytes());
    lines.add("memory_buffer_bytes", context.memory.get_buffer_bytes());
    lines.add("memory_max_bytes", context.memory.get_limit());
    lines.add("storage", if config.storage.memory { "memory" } else { "log" });
    if !config.storage.memory {
        lines.add("storage_sync", if config.storage.sync == SyncMode::Always { "always" } else { "interval" });
        let state = match shared.get_worst_health() {
            Health::Ok => "ok",
            Health::Full => "full",
            Health::Failed => "failed",
        };
        lines.add("storage_state", state);
        lines.add("log_bytes", shared.log_bytes.load(Ordering::Relaxed));
        lines.add("live_bytes", shared.get_live_bytes());
    }
    Counter::ALL.iter().for_each(|&counter| lines.add(counter.get_name(), sum.stats.get_count(counter)));
    for (index, ShardReport { stats, connections, queues, .. }) in cores.iter().enumerate() {
        let (local, forwarded) = (stats.get_count(Counter::LocalCommands), stats.get_count(Counter::ForwardedCommands));
        let figures = format_args!("connections={connections},queues={queues},local={local},forwarded={forwarded}");
        lines.add(format_args!("core_{index}"), figures);
    }
}

fn add_job_metrics(lines: &mut Lines, totals: &Totals) {
    for status in Status::ALL {
        lines.add(format_args!("jobs_{}", status.as_str()), totals.counts[status as usize]);
    }
    lines.add("job_enqueues", totals.events.enqueued);
    lines.add("job_deliveries", totals.events.delivered);
    lines.add("job_completions", totals.events.completed);
    lines.add("job_failures", totals.events.failed);
    lines.add("job_deaths", totals.events.died);
    lines.add("job_lost_deliveries", totals.events.lost_deliveries);
    lines.add("cron_entries", totals.cron_entries);
    lines.add("cron_ticks", totals.cron_ticks);
}

fn summarise(latencies: &Latencies) -> String {
    let [p50, p90, p99, p999, max] =
        [0.5, 0.9, 0.99, 0.999, 1.0].map(|at| latencies.value_at_quantile(at) as f64 / 1e3);
    format!("count={},p50={p50:.1},p90={p90:.1},p99={p99:.1},p999={p999:.1},max={max:.1}", latencies.len())
}

fn encode(latencies: &Latencies) -> String {
    // A scraper can merge histograms only if their bounds agree.
    let mut whole = Latencies::new_with_max(LATENCY_NS_MAX, latencies.sigfig()).expect("the bounds are valid");
    whole.add(latencies).expect("no latency is over the bound");
    let mut bytes = Vec::new();
    V2DeflateSerializer::new().serialize(&whole, &mut bytes).expect("memory takes any histogram");
    // Redis clients parse a value that contains `=` as key-value pairs, so the length must need no Base64 padding.
    // The zeros are included in the header's payload length, and zlib ignores what follows its stream.
    bytes.resize(bytes.len().next_multiple_of(3), 0);
    let (header, payload) = bytes.split_at_mut(8);
    header[4..].copy_from_slice(&(payload.len() as u32).to_be_bytes());
    base64::engine::general_purpose::STANDARD.encode(bytes)
}
