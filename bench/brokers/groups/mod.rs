//! What is measured, and the goal for each figure.

mod client;
mod every_request;
mod faults;
mod forwarding;
mod full_server;
mod job_faults;
mod job_features;
mod job_queries;
mod jobs;
mod local;
mod memory;
mod official_client;
mod operations;
mod queues;
mod soak;
mod storage;
mod streams;
mod topics;

use crate::report::Goal;
use crate::sample::Figure;
use crate::scenario::Group;

/// No request of the probe's waits more than 50 ms.
const HEALTHY: Goal = Goal::Bound(Figure::Worst, 0.05);

pub fn all() -> Vec<Group> {
    vec![
        queues::pipelined(),
        queues::backlog(),
        queues::unpipelined(),
        queues::create_light_traffic_group(),
        queues::published(),
        topics::fanout(),
        topics::create_many_topics_group(),
        memory::group(),
        queues::pipelined_with_log(),
        queues::backlog_with_log(),
        queues::unpipelined_with_log(),
        storage::group(),
        jobs::enqueue(),
        jobs::take(),
        jobs::text_verbs(),
        official_client::group(),
        job_features::group(),
        job_queries::scale(),
        job_queries::bulk_changes(),
        client::group(),
        local::group(),
        local::patterns(),
        operations::tls(),
        operations::scrape(),
        operations::latency(),
        forwarding::group(),
        forwarding::estimate(),
        queues::extremes(),
        every_request::verbs(),
        every_request::pipelined_verbs(),
        every_request::routes(),
        every_request::concurrent_routes(),
        every_request::large_bodies(),
        every_request::core_counts(),
        every_request::tools(),
        streams::group(),
        full_server::messaging(),
        full_server::jobs(),
        faults::group(),
        job_faults::group(),
        faults::stalls(),
        job_faults::clocks(),
        soak::crashes(),
        soak::soak(),
    ]
}
