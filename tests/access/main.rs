//! Tokens, certificates and roles, on both ports of the real binary.

#[path = "../support/mod.rs"]
pub mod support;

mod certificates;
mod fixtures;
mod redis_commands;
mod reload;
mod roles;
mod strangers;
mod tokens;
