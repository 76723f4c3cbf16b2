//! A lock-free channel that tasks can wait on, as well as threads.
//!
//! The channels that offer both have a mutex, whose cache line the sender and the reader pass to and fro.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering, fence};

use crossbeam_channel::TryRecvError;
use event_listener::{Event, EventListener};

/// A microsecond or two.
const SPINS_AFTER_CATCHING_UP: usize = 64;

pub fn channel<T>() -> (Sender<T>, Receiver<T>) {
    let ((sender, messages), bell) = (crossbeam_channel::unbounded(), Arc::<Bell>::default());
    (Sender { messages: sender, bell: LastRing(Arc::clone(&bell)) }, Receiver { messages, bell })
}

pub struct Sender<T> {
    // Fields drop in order, so tasks are woken after the channel has closed.
    messages: crossbeam_channel::Sender<T>,
    bell: LastRing,
}

pub struct Receiver<T> {
    pub messages: crossbeam_channel::Receiver<T>,
    bell: Arc<Bell>,
}

/// A sender sends and then reads the flag; a task sets the flag and then looks for a message. With a fence on each
/// side, at least one of them sees what the other did.
#[derive(Default)]
struct Bell {
    is_awaited: AtomicBool,
    tasks: Event,
}

struct LastRing(Arc<Bell>);

impl<T> Sender<T> {
    pub fn send(&self, message: T) {
        // This cannot fail: a subscription leaves the routes before it drops its receiver.
        let _ = self.messages.send(message);
        self.bell.0.ring();
    }
}

impl<T> Receiver<T> {
    pub async fn recv_async(&self) -> Option<T> {
        let mut listener: Option<EventListener> = None;
        loop {
            match self.messages.try_recv() {
                Err(TryRecvError::Empty) => {}
                outcome => return outcome.ok(),
            }
            if let Some(listener) = listener.take() {
                listener.await;
            } else {
                listener = Some(self.bell.tasks.listen());
                self.bell.is_awaited.store(true, Ordering::SeqCst);
                fence(Ordering::SeqCst);
            }
        }
    }
}

/// Blocks until there is a message or can be no more.
pub fn receive<T>(messages: &crossbeam_channel::Receiver<T>) -> Option<T> {
    messages.try_recv().ok().or_else(|| {
        // A reader on the sender's heels takes its cache lines away at every message. Falling back makes a batch.
        (0..SPINS_AFTER_CATCHING_UP).for_each(|_| std::hint::spin_loop());
        messages.recv().ok()
    })
}

impl Bell {
    fn ring(&self) {
        fence(Ordering::SeqCst);
        if self.is_awaited.load(Ordering::Relaxed) && self.is_awaited.swap(false, Ordering::SeqCst) {
            self.tasks.notify(usize::MAX);
        }
    }
}

impl Drop for LastRing {
    fn drop(&mut self) {
        self.0.ring();
    }
}
