//! Wakes a blocked core from any thread, and costs no system call while the core is running.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering, fence};
use std::task::Wake;

use rustix::event::{EventfdFlags, eventfd};

/// The core calls `arm`, checks for work, and then blocks. A producer publishes work, and then calls `notify`. Each
/// has a fence between its two steps, so either the core finds the work or the producer finds the notifier armed.
pub struct Notifier {
    eventfd: OwnedFd,
    is_armed: AtomicBool,
}

impl Notifier {
    pub fn new() -> io::Result<Notifier> {
        let eventfd = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Notifier { eventfd, is_armed: AtomicBool::new(false) })
    }

    pub fn arm(&self) {
        self.is_armed.store(true, Ordering::Relaxed);
        fence(Ordering::SeqCst);
    }

    pub fn disarm(&self) {
        self.is_armed.store(false, Ordering::Relaxed);
    }

    pub fn notify(&self) {
        fence(Ordering::SeqCst);
        if self.is_armed.swap(false, Ordering::Relaxed) {
            // The descriptor is edge-triggered, so the 64-bit counter is never read.
            _ = rustix::io::write(&self.eventfd, &1u64.to_ne_bytes());
        }
    }
}

impl Wake for Notifier {
    fn wake(self: Arc<Self>) {
        self.notify();
    }
}

impl AsFd for Notifier {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.eventfd.as_fd()
    }
}
