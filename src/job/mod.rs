//! The rules for jobs, as plain synchronous state. Nothing here knows of cores, sockets, files or the clock.
//!
//! [`JobStore`] holds one core's jobs, [`Claims`] its share of the unique and batch keys, and [`cron::CronTable`] its
//! schedules. Each writes its changes as [`Record`]s, from which [`Replay`] rebuilds them.

mod claims;
mod clock;
pub mod cron;
mod error;
mod filter;
mod id;
mod id_map;
mod name;
pub mod payload;
mod record;
mod replay;
pub mod schedule;
mod spec;
mod store;
mod stored;
mod view;

pub use claims::{CLAIM_PAGE_SIZE, Claim, Claims, KeyHash};
pub use clock::{JobClock, Now};
pub use error::JobError;
pub use filter::{Filter, Order, Page, Paging};
pub use id::{JobId, Millis, TimeBase};
pub use id_map::{IdMap, IdRange, IdSet};
pub use name::Name;
pub use record::Record;
pub use record::collect_tombstones;
pub use replay::{Recovered, Replay};
pub use spec::{
    Backoff, Batch, DEFAULT_PRIORITY, Failure, Held, Key, NewJob, Options, Patch, Queues, Retention, RetentionPatch,
    UniqueScope,
};
pub use store::{
    Acted, Action, ConsumerId, Counters, Effects, FoldEnd, Guard, JOB_OVERHEAD, JobQueue, JobStore, JobTransfer,
    LeaseEvent, LeaseRequest, Leased, Rank, SLICE, Slice, SnapshotCursor, Target,
};
pub use stored::Job;
pub use view::{Enqueued, ErrorRecord, Events, JobView, Outcome, Progress, QueueStats, Status, Totals};
