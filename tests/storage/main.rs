//! What survives, and what is refused, when the real binary meets crashes, damage and full disks.

#[path = "../support/mod.rs"]
pub mod support;

mod backup;
mod bindings;
mod crashes;
mod damage;
mod durability;
mod files;
mod folder;
mod format_1;
mod full_disk;
mod growth;
mod sample;
