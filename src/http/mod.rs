//! The HTTP port: hyper, run on the same executors as everything else.
//!
//! A connection stays on the core that it was dealt to, where its requests are decoded and its replies encoded.
//! `connection` runs hyper over the socket, `route` names what is asked for, and `service` answers it.

mod activity;
mod admission;
mod body;
mod browsers;
mod connection;
mod dashboard;
mod media;
mod metrics;
mod response;
mod route;
mod service;
mod take;
mod wire;

pub use connection::serve;
use response::Refusal;
pub use route::Route;

#[cfg(test)]
mod tests;
