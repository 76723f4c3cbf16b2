//! Queues, topics and patterns over the text protocol, through the real binary.

#[path = "../support/mod.rs"]
pub mod support;

mod bad_input;
mod framing;
mod info;
mod limits;
mod manual;
mod model;
mod ordering;
mod pattern_cost;
mod patterns;
mod poll;
mod process;
mod queues;
mod redis_commands;
mod redis_crate;
mod resp;
mod slow_clients;
mod strict;
mod topics;
mod transactions;
