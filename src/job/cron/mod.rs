//! Recurring jobs: entries, in named groups, that each enqueue a job whenever their expression is due.

mod forecast;
mod next_run;
mod stored;
mod table;
#[cfg(test)]
mod tests;
mod types;

pub use forecast::Forecasts;
pub use stored::{Definition, GroupHead, RecoveredGroup, StoredEntry, group_zone};
pub use table::{CronTable, ENTRIES_MAX, EntryChange, GroupChange, SnapshotCursor, Tick, TickRollback};
pub use types::{Entry, EntrySpec, Group, GroupPatch, GroupSpec, Pause};
