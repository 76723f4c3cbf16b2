//! Settings and signals, as an operator meets them: through the real binary.

#[path = "../support/mod.rs"]
pub mod support;

mod environment;
mod loading;
mod reloading;
mod service;
