//! Ringpost gives an application queues, publish/subscribe and durable background jobs, from one server with a thread on
//! each core.
//!
//! | Feature | Gives |
//! |---|---|
//! | `client` | `Client`, `Subscriber`, `Worker` and `Router`, on tokio |
//! | `local` | `local::Broker`: publish/subscribe inside one process |
//! | `server` | `Server`: the whole server inside a program or a test, on Linux |
//! | `cli` | The `ringpost` binary |
//!
//! # The map
//!
//! Imports point down the page. `docs/architecture.md` follows a request through it.
//!
//! ```text
//! cli  client  local  server    entry points
//! http  net                     listeners, connections and routes
//! api  access  tls              job API codecs, authorization, certificates
//! batch  job_ops                request batches: routing and reply order; job operations across shards
//! shard                         one shard: composition, dispatch, checkpoint coordination
//! service                       the queue, topic, job and session services that run on each shard
//! commit  metrics               group commit of every output that confirms a change; counters and histograms
//! protocol  log  jq             request parsing and reply encoding; write-ahead log and recovery; sandboxed jq
//! queue  topic  job  pattern    synchronous state machines
//! rpc  memory                   channels, total order and typed calls between shards; the memory budget
//! runtime  config  zone         event loop and I/O backends; settings; time zone data
//! name  layout  clock  scan     names, their owners, the clock, and short byte searches
//! mutation                      switches with which the simulation disables a mechanism
//! lifecycle  spelling           the job enums that client and server share; matching of misspelt names
//! ```

#[cfg(feature = "server")]
mod access;
#[cfg(feature = "server")]
mod api;
#[cfg(feature = "server")]
mod batch;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "client")]
pub mod client;
#[cfg(feature = "server")]
mod clock;
#[cfg(feature = "server")]
mod commit;
#[cfg(feature = "server")]
pub mod config;
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod fuzzing;
#[cfg(feature = "server")]
mod http;
#[cfg(feature = "server")]
mod job;
#[cfg(feature = "server")]
mod job_ops;
#[cfg(feature = "server")]
mod jq;
#[cfg(feature = "server")]
mod layout;
#[cfg(any(feature = "client", feature = "server"))]
mod lifecycle;
#[cfg(feature = "local")]
pub mod local;
#[cfg(feature = "server")]
mod log;
#[cfg(feature = "server")]
mod memory;
#[cfg(feature = "server")]
mod metrics;
#[cfg(feature = "server")]
mod mutation;
#[cfg(feature = "server")]
mod name;
#[cfg(feature = "server")]
mod net;
pub mod pattern;
#[cfg(feature = "server")]
mod protocol;
#[cfg(feature = "server")]
mod queue;
#[cfg(feature = "server")]
mod rpc;
#[cfg(feature = "server")]
mod runtime;
#[cfg(feature = "server")]
mod scan;
#[cfg(feature = "server")]
mod server;
#[cfg(feature = "server")]
mod service;
#[cfg(feature = "server")]
mod shard;
#[cfg(feature = "server")]
mod spelling;
#[cfg(feature = "server")]
mod tls;
#[cfg(feature = "server")]
mod topic;
#[cfg(feature = "server")]
mod zone;

#[cfg(feature = "client")]
pub use client::{Client, Router, Subscriber, Worker};
pub use pattern::{Pattern, PatternError};
#[cfg(feature = "server")]
pub use {
    access::PolicyError,
    log::LogError,
    net::ListenError,
    runtime::RuntimeError,
    server::{ReloadError, Reloaded, Server, StartError},
    tls::TlsError,
    zone::LocalZoneError,
};
