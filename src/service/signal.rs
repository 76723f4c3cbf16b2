//! How synchronous code wakes a task.

use std::cell::Cell;
use std::future::poll_fn;
use std::task::{Context, Poll, Waker};

/// A wake flag for one task on the same shard.
#[derive(Default)]
pub struct Signal {
    is_raised: Cell<bool>,
    waker: Cell<Option<Waker>>,
}

impl Signal {
    pub fn raise_flag(&self) {
        self.is_raised.set(true);
        self.waker.take().into_iter().for_each(Waker::wake);
    }

    /// Clears the flag, so it is ready once for any number of raises.
    pub fn poll_raised(&self, context: &Context<'_>) -> Poll<()> {
        if self.is_raised.replace(false) {
            return Poll::Ready(());
        }
        self.waker.set(Some(context.waker().clone()));
        Poll::Pending
    }

    pub async fn wait_until_raised(&self) {
        poll_fn(|context| self.poll_raised(context)).await;
    }
}

/// Opens when the last clone of its [`LatchGuard`] is dropped, on any shard.
#[derive(Clone)]
pub struct Latch(flume::Receiver<()>);

#[derive(Clone)]
pub struct LatchGuard {
    _sender: flume::Sender<()>,
}

impl Latch {
    pub fn new() -> (Self, LatchGuard) {
        let (sender, receiver) = flume::unbounded();
        (Self(receiver), LatchGuard { _sender: sender })
    }

    pub async fn wait_until_open(&self) {
        _ = self.0.recv_async().await;
    }
}
