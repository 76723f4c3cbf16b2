//! Publish and subscribe. Each delivery counts as one operation.

use crate::contender::{Contender, NATS, REDIS, RINGPOST_IN_MEMORY};
use crate::load::fanout::Fanout;
use crate::report::{Goal, Rival};
use crate::scenario::{Group, Measure, Scenario};

pub fn fanout() -> Group {
    let shapes =
        [("1 subscriber", 1, 16, 1024), ("6 subscribers", 6, 16, 1024), ("50 subscribers, 128 bytes", 50, 128, 256)];
    let scenarios = shapes.into_iter().flat_map(|(name, subscribers, body_bytes, batch)| {
        [("exact", false), ("by pattern", true)].map(|(how, is_by_pattern)| {
            let shape = Fanout { subscribers, topic_count: 1, is_by_pattern, body_bytes, batch, batches_in_flight: 4 };
            let measure = Measure::rate(format!("{name}, {how}")).aiming([Goal::times(2.0)]);
            scenario(shape, measure, &[RINGPOST_IN_MEMORY, NATS, REDIS])
        })
    });
    Group::new("fanout", "Fan-out", scenarios).aiming_on_average(Rival::Best, 10.0)
}

pub fn create_many_topics_group() -> Group {
    let shape = Fanout {
        subscribers: 6,
        topic_count: 64,
        is_by_pattern: true,
        body_bytes: 16,
        batch: 1024,
        batches_in_flight: 4,
    };
    let measure = Measure::rate("6 subscribers, 64 topics in turn");
    Group::new("topics", "Fan-out over many topics", [scenario(shape, measure, &[RINGPOST_IN_MEMORY, NATS, REDIS])])
}

pub fn one_at_a_time(contenders: &[Contender]) -> Scenario {
    let shape =
        Fanout { subscribers: 6, topic_count: 1, is_by_pattern: false, body_bytes: 16, batch: 1, batches_in_flight: 1 };
    scenario(shape, Measure::rate("fan-out to 6, one message at a time"), contenders)
}

fn scenario(shape: Fanout, measure: Measure, contenders: &[Contender]) -> Scenario {
    Scenario::new([measure])
        .on(contenders, move |server, options| shape.load(server)?.steady_rate(server, options.duration()))
}
