//! Loads and faults that have brought other brokers down, at full size.

mod backup;
mod full_disk;
mod loop_disk;
mod offer;
mod resources;
mod slow_disk;
mod topics;

pub use loop_disk::LoopDisk;

use crate::scenario::Group;

/// How many requests go out together.
const BATCH: usize = 100;
const MIB: f64 = 1024.0 * 1024.0;

pub fn group() -> Group {
    let scenarios = topics::scenarios().into_iter().chain(resources::scenarios());
    let scenarios = scenarios.chain([backup::slow_reader()]).chain(full_disk::scenario());
    Group::new("faults", "Hard loads for queues and topics", scenarios)
}

/// These mostly sleep.
pub fn stalls() -> Group {
    Group::new(
        "stalls",
        "A disk and a client that stall",
        slow_disk::scenario().into_iter().chain([backup::deaf_reader()]),
    )
}
