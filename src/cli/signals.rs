//! The signals that the server obeys.

use std::time::Duration;
use std::{io, thread};

use flume::{Receiver, Selector};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};

pub(super) enum Wish {
    Stop,
    Reload,
}

/// The two kinds come apart, so that a reload asked for during the start waits for its end, and a stop does not.
pub(super) struct Signals {
    pub stop: Receiver<()>,
    reload: Receiver<()>,
}

impl Signals {
    pub(super) fn catch() -> io::Result<Self> {
        let mut caught = signal_hook::iterator::Signals::new([SIGTERM, SIGINT, SIGHUP, SIGXFSZ])?;
        let ((to_stop, stop), (to_reload, reload)) = (flume::unbounded(), flume::unbounded());
        thread::Builder::new().name("signals".into()).spawn(move || {
            caught.forever().try_for_each(|signal| match signal {
                SIGHUP => to_reload.send(()),
                // Caught only so that a write past the limit on file size fails, as one to a full disk does.
                SIGXFSZ => Ok(()),
                _ => to_stop.send(()),
            })
        })?;
        Ok(Self { stop, reload })
    }

    /// Waits for a signal, or gives `None` once any time limit has passed.
    pub(super) fn next(&self, time_limit: Option<Duration>) -> Option<Wish> {
        let either = Selector::new().recv(&self.stop, |_| Wish::Stop).recv(&self.reload, |_| Wish::Reload);
        match time_limit {
            Some(time_limit) => either.wait_timeout(time_limit).ok(),
            None => Some(either.wait()),
        }
    }
}
