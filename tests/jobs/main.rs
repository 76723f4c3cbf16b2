//! The job API from outside: through the official Zizq client, over raw HTTP, and by the text verbs.

#[path = "../support/mod.rs"]
pub mod support;

mod changing;
mod cron;
mod enqueue;
mod fixture;
mod guards;
mod leases;
mod memory;
mod official;
mod ordering;
mod outcomes;
mod payloads;
mod reading;
mod reports;
mod resident_memory;
mod shutdown;
mod take;
mod time_zones;
mod transport;
mod validation;
mod verbs;
