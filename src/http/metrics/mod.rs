//! `GET /metrics`, for Prometheus. It reads the same counters and histograms as `info`.
//!
//! Only the largest queues get series of their own, so a scrape has a bounded size however many there are.

mod exposition;

use std::sync::atomic::Ordering;

use hyper::StatusCode;

use self::exposition::Exposition;
pub use self::exposition::recorded;
use super::response::{self, Response};
use crate::job::{Events, Status, Totals};
use crate::job_ops::Jobs;
use crate::log::Health;
use crate::metrics::{Counter, EntryMetrics, ShardReport, TopKScan, TopKSubject};
use crate::service::ShardContext;
use crate::shard::Core;

type Event = (&'static str, &'static str, fn(&Events) -> u64);

const JOB_EVENTS: [Event; 6] = [
    ("enqueued", "Jobs enqueued.", |events| events.enqueued),
    ("delivered", "Jobs handed to workers.", |events| events.delivered),
    ("completed", "Jobs completed.", |events| events.completed),
    ("failed", "Failures reported, and leases that ran out of time.", |events| events.failed),
    ("died", "Jobs that became dead.", |events| events.died),
    ("lost_deliveries", "Deliveries whose worker went away without a word.", |events| events.lost_deliveries),
];

pub async fn scrape(core: &Core, jobs: &Jobs) -> Response {
    let limit = core.get_config().http.metrics_queues;
    let queues = core.scan_top_k(TopKSubject::Queues, "", limit).await;
    let job_queues = core.scan_top_k(TopKSubject::JobQueues, "", limit).await;
    let job_totals = jobs.queues.get_totals().await;
    let cores = core.collect_reports().await;

    let mut out = Exposition::default();
    let sum = ShardReport::sum_reports(&cores);
    core.with_context(|context| {
        add_server(&mut out, context, &sum);
        add_storage(&mut out, context, &sum);
    });
    add_cores(&mut out, &cores);
    add_queues(&mut out, &queues);
    add_jobs(&mut out, &job_totals, &job_queues);
    add_job_queues(&mut out, &job_queues);
    response::with_body(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", out.finish())
}

fn add_server(out: &mut Exposition, context: &ShardContext, sum: &ShardReport) {
    let ShardContext { config, shared, memory, .. } = context;
    out.gauge("build_info", "Always 1, labelled with the version.").by("version", [(env!("CARGO_PKG_VERSION"), 1)]);
    out.gauge("uptime_seconds", "Time since the server started.").value((context.get_now() - shared.started).as_secs());
    out.gauge("connections", "Open connections, on all ports.").value(sum.connections);
    out.gauge("connections_limit", "The setting limits.max_connections.").value(config.limits.max_connections);
    out.gauge("memory_used_bytes", "Memory that counts toward the limit.").value(memory.get_used_bytes());
    out.gauge("memory_limit_bytes", "The setting limits.max_memory.").value(memory.get_limit());
    out.gauge("queues", "Plain queues.").value(sum.queues);
    out.gauge("messages", "Messages in all plain queues.").value(sum.messages);
    out.gauge("queue_messages_limit", "The setting queues.max_capacity.").value(config.queues.max_capacity);
    out.gauge("waiters", "Consumers waiting in poll.").value(sum.waiters);
    out.gauge("topics", "Topics that have subscribers by name.").value(sum.topics);
    out.gauge("patterns", "Subscriptions by pattern, and bindings.")
        .value(shared.pattern_count.load(Ordering::Relaxed));

    let reason = |counter: Counter| counter.get_name().strip_prefix("refused_");
    for &counter in Counter::ALL.iter().filter(|&&counter| reason(counter).is_none()) {
        out.counter(counter.get_name(), counter.get_description()).value(sum.stats.get_count(counter));
    }
    let refusals = Counter::ALL.iter().filter_map(|&counter| Some((reason(counter)?, sum.stats.get_count(counter))));
    out.counter("refused", "Requests refused at a limit.").by("reason", refusals);

    out.histogram("command_duration", "From reading a command to writing its reply, less waits in poll and take.");
    for (verb, latencies) in sum.stats.iter_command_latencies() {
        out.latencies(&[("verb", verb.name())], Some(latencies));
    }
    out.histogram("http_request_duration", "From the head of a job API request to its response.")
        .latencies(&[], sum.stats.get_http_latencies());
}

fn add_storage(out: &mut Exposition, context: &ShardContext, sum: &ShardReport) {
    let ShardContext { config, shared, .. } = context;
    if config.storage.memory {
        return;
    }
    let states = [("ok", Health::Ok), ("full", Health::Full), ("failed", Health::Failed)];
    let health = shared.get_worst_health();
    out.gauge("storage_state", "1 for the state that the log is in.")
        .by("state", states.map(|(name, state)| (name, u8::from(state == health))));
    out.gauge("log_bytes", "The size of the log on disk.").value(shared.log_bytes.load(Ordering::Relaxed));
    out.gauge("live_bytes", "About how much a checkpoint would write.").value(shared.get_live_bytes());
    if let Ok(disk) = rustix::fs::statvfs(&config.storage.data_dir) {
        out.gauge("disk_available_bytes", "Free space where the log is.").value(disk.f_bavail * disk.f_frsize);
        out.gauge("disk_size_bytes", "The size of the file system that holds the log.")
            .value(disk.f_blocks * disk.f_frsize);
    }
    out.histogram("sync_duration", "The time that a sync of the log takes.")
        .latencies(&[], sum.stats.get_sync_latencies());
}

fn add_cores(out: &mut Exposition, cores: &[ShardReport]) {
    let each = || cores.iter().enumerate().map(|(index, report)| (index.to_string(), report));
    out.counter("core_cpu_seconds", "Processor time used by each core's thread.")
        .by("core", each().map(|(core, report)| (core, report.cpu_time.as_secs_f64())));
    out.counter("core_requests", "Commands and job API requests read by each core.")
        .by("core", each().map(|(core, report)| (core, report.stats.count_requests())));
    out.gauge("core_connections", "Open connections on each core.")
        .by("core", each().map(|(core, report)| (core, report.connections)));
}

fn add_queues(out: &mut Exposition, survey: &TopKScan) {
    let queues = survey.iter_largest().filter_map(|(name, figures)| match figures {
        EntryMetrics::Queue(queue) => Some((name, queue)),
        _ => None,
    });
    out.gauge("queue_messages", "Messages in a plain queue.")
        .by("queue", queues.clone().map(|(name, queue)| (name, queue.messages)));
    out.counter("queue_sent", "Messages added to a plain queue.")
        .by("queue", queues.clone().map(|(name, queue)| (name, queue.sent)));
    out.counter("queue_received", "Messages taken from a plain queue.")
        .by("queue", queues.map(|(name, queue)| (name, queue.received)));
}

fn add_jobs(out: &mut Exposition, totals: &Totals, survey: &TopKScan) {
    out.gauge("jobs", "Jobs in all job queues.")
        .by("status", Status::ALL.map(|status| (status.as_str(), totals.counts[status as usize])));
    for (event, help, count) in JOB_EVENTS {
        out.counter(&format!("jobs_{event}"), help).value(count(&totals.events));
    }
    out.gauge("jobs_oldest_ready_age_seconds", "The longest that a ready job has waited, in any queue not paused.")
        .value(seconds(survey.oldest_ready_age_ms));
    out.gauge("job_queues", "Job queues, with those lately emptied.").value(survey.match_count);
    out.gauge("cron_entries", "Cron entries.").value(totals.cron_entries);
    out.counter("cron_ticks", "Cron ticks fired.").value(totals.cron_ticks);
    out.gauge("cron_lateness_seconds", "How late the latest cron tick fired, or how overdue the next one is.")
        .value(seconds(totals.cron_lateness_ms));
}

fn add_job_queues(out: &mut Exposition, survey: &TopKScan) {
    let queues = survey.iter_largest().filter_map(|(name, figures)| match figures {
        EntryMetrics::JobQueue(queue) => Some((name, queue)),
        _ => None,
    });
    out.gauge("job_queue_jobs", "Jobs in a job queue.");
    for (name, queue) in queues.clone() {
        for status in Status::ALL {
            out.sample(&[("queue", name), ("status", status.as_str())], queue.counts[status as usize]);
        }
    }
    out.gauge("job_queue_oldest_ready_age_seconds", "How long a job queue's oldest ready job has waited.")
        .by("queue", queues.clone().map(|(name, queue)| (name, seconds(queue.oldest_ready_age_ms.unwrap_or(0)))));
    out.gauge("job_queue_paused", "1 if a job queue is paused.")
        .by("queue", queues.clone().map(|(name, queue)| (name, u8::from(queue.paused))));
    for (event, help, count) in JOB_EVENTS {
        out.counter(&format!("job_queue_{event}"), help)
            .by("queue", queues.clone().map(|(name, queue)| (name, count(&queue.events))));
    }
}

fn seconds(ms: u64) -> f64 {
    ms as f64 / 1e3
}
