//! What the black-box tests share: the real binary on free ports, and small blocking clients for it.
//!
//! Each test binary includes this as `#[path = "../support/mod.rs"] pub mod support;`.

#![expect(missing_docs, reason = "public only because no one test binary uses every helper")]

mod connection;
mod http;
mod info;
pub mod pki;
mod resp;
mod server;
mod setup;

use std::time::{Duration, Instant};

pub use connection::{Connection, bulk};
pub use http::{HttpResponse, http};
pub use info::Info;
pub use resp::{Value, encode_resp};
pub use server::{Finished, Server};
pub use setup::{Setup, ringpost};

/// How long a test waits for something that must happen. It tells a hang from a loaded machine, and measures nothing.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(60);

/// The core that owns `name` on a server with `cores` cores.
pub fn owner_of(name: &str, cores: usize) -> usize {
    (xxhash_rust::xxh3::xxh3_64(name.as_bytes()) % 1024) as usize % cores
}

/// The first of `PREFIX0`, `PREFIX1` and so on that `core` owns.
pub fn name_on_core(prefix: &str, core: usize, cores: usize) -> String {
    assert!(core < cores, "there is no core {core} among {cores}");
    (0..).map(|n| format!("{prefix}{n}")).find(|name| owner_of(name, cores) == core).unwrap()
}

/// A random generator whose seed shows in the output of a failed test. `TEST_SEED` replays one.
pub fn seeded_rng() -> fastrand::Rng {
    let seed = match std::env::var("TEST_SEED") {
        Ok(seed) => seed.parse().expect("TEST_SEED is a number"),
        Err(_) => fastrand::u64(..),
    };
    println!("replay with TEST_SEED={seed}");
    fastrand::Rng::with_seed(seed)
}

/// Asks `probe` again and again until it gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + WAIT_TIMEOUT;
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting: {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Waits until `condition` holds.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}
