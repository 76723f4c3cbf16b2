//! The I/O backends and the event loop, through the real binary.

#[path = "../support/mod.rs"]
pub mod support;

mod backends;
mod light_traffic;
