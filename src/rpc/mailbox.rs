//! One SPSC channel for each ordered pair of shards. A packet is all that one shard sends another in one step.
//!
//! A sender that finds a channel full keeps the messages in its outbox, and is notified when there is room. A receiver
//! drains its channels whether or not it can send, so shards cannot deadlock.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering, fence};
use std::task::Waker;

use atomic_waker::AtomicWaker;
use heapless::spsc::{Consumer, Producer, Queue};

use super::Outbox;
use super::sequencer::{Position, Sequencer, SortKey};
use crate::config::ServerConfig;
use crate::layout::{CoreId, Layout};

/// The part of the transport that all shards and their tasks share.
pub struct Interconnect {
    sequencer: Sequencer,
    receivers: Box<[ReceiverState]>,
}

#[derive(Default)]
#[repr(align(128))]
struct ReceiverState {
    /// Notifying takes the waker, so a shard is woken once however often it is notified.
    waker: AtomicWaker,
    ordered_packet_count: AtomicUsize,
}

impl Interconnect {
    pub fn new(layout: Layout) -> Arc<Self> {
        Arc::new(Self {
            sequencer: Sequencer::default(),
            receivers: layout.cores().map(|_| Default::default()).collect(),
        })
    }

    /// Has the next [`Interconnect::notify_shard`] for `shard` wake `waker`.
    pub fn register_waker(&self, shard: CoreId, waker: &Waker) {
        self.receivers[shard.index()].waker.register(waker);
    }

    /// Requests an event loop iteration on `shard`.
    pub fn notify_shard(&self, shard: CoreId) {
        self.receivers[shard.index()].waker.wake();
    }

    /// Counts the packets of the total order that `shard` has yet to handle. Their effects on other shards may be visible.
    #[inline]
    pub fn count_ordered_packets(&self, shard: CoreId) -> usize {
        self.receivers[shard.index()].ordered_packet_count.load(Ordering::SeqCst)
    }
}

struct Packet<M> {
    position: Position,
    messages: Vec<M>,
}

#[repr(align(128))]
struct Channel<M> {
    packets: Queue<Packet<M>, { ServerConfig::MAILBOX_CAPACITY_MAX + 1 }>,
    is_sender_waiting: AtomicBool,
}

/// Every channel of a server. The shards borrow their ends from it.
pub struct Channels<M> {
    interconnect: Arc<Interconnect>,
    channels: Vec<Channel<M>>,
}

struct ChannelEnd<'a, End> {
    peer: CoreId,
    packets: End,
    is_sender_waiting: &'a AtomicBool,
}

/// One shard's ends of the channels.
pub struct Mailbox<'a, M> {
    id: CoreId,
    interconnect: &'a Interconnect,
    capacity: usize,
    incoming: Vec<ChannelEnd<'a, Consumer<'a, Packet<M>>>>,
    outgoing: Vec<ChannelEnd<'a, Producer<'a, Packet<M>>>>,
    /// From this shard to itself.
    loopback: VecDeque<Packet<M>>,
    /// Empty between calls, and kept for its allocation.
    received: Vec<(SortKey, Packet<M>)>,
}

impl<M> Channels<M> {
    pub fn new(interconnect: Arc<Interconnect>) -> Self {
        let shard_count = interconnect.receivers.len();
        let create_channel = |_| Channel { packets: Queue::new(), is_sender_waiting: AtomicBool::new(false) };
        Self { interconnect, channels: (0..shard_count * (shard_count - 1)).map(create_channel).collect() }
    }

    /// Returns each shard's mailbox. A channel holds at most `capacity` packets.
    pub fn split_mailboxes(&mut self, capacity: usize) -> Vec<Mailbox<'_, M>> {
        let (interconnect, ids) = (&*self.interconnect, Layout::new(self.interconnect.receivers.len()).cores());
        let create_mailbox = |id| Mailbox {
            id,
            interconnect,
            capacity,
            incoming: Vec::new(),
            outgoing: Vec::new(),
            loopback: VecDeque::new(),
            received: Vec::new(),
        };
        let mut mailboxes: Vec<_> = ids.clone().map(create_mailbox).collect();
        let pairs = ids.clone().flat_map(|from| ids.clone().filter(move |&to| to != from).map(move |to| (from, to)));
        for ((from, to), Channel { packets, is_sender_waiting }) in pairs.zip(&mut self.channels) {
            let (producer, consumer) = packets.split();
            mailboxes[from.index()].outgoing.push(ChannelEnd { peer: to, packets: producer, is_sender_waiting });
            mailboxes[to.index()].incoming.push(ChannelEnd { peer: from, packets: consumer, is_sender_waiting });
        }
        mailboxes
    }
}

impl<M> Mailbox<'_, M> {
    /// Handles the packets that were sent before this call, in the total order, and returns whether there were any.
    /// The sender of a later packet notifies this shard again.
    pub fn receive_messages(&mut self, mut handle_message: impl FnMut(M)) -> bool {
        if self.loopback.is_empty() && self.incoming.iter().all(|channel| channel.packets.is_empty()) {
            return false;
        }
        let Interconnect { sequencer, receivers } = self.interconnect;
        // Read before the scan, so that the scan finds every packet up to this number.
        let last_number = sequencer.get_last_number();
        let get_sort_key = |packet: &Packet<M>| {
            sequencer.resolve_position(&packet.position).filter(|key| key.sequence_number <= last_number)
        };
        for channel in &mut self.incoming {
            let initial_count = self.received.len();
            for _ in 0..channel.packets.len() {
                let Some(key) = channel.packets.peek().and_then(get_sort_key) else { break };
                self.received.extend(channel.packets.dequeue().map(|packet| (key, packet)));
            }
            if self.received.len() > initial_count {
                // Pairs with the fence in `has_room`: the sender sees the room, or this sees its flag.
                fence(Ordering::SeqCst);
                let flag = channel.is_sender_waiting;
                if flag.load(Ordering::Relaxed) && flag.swap(false, Ordering::Relaxed) {
                    self.interconnect.notify_shard(channel.peer);
                }
            }
        }
        while let Some(key) = self.loopback.front().and_then(get_sort_key) {
            self.received.extend(self.loopback.pop_front().map(|packet| (key, packet)));
        }

        // The sort is stable, which keeps each channel's packets in order.
        self.received.sort_by_key(|(key, _)| *key);
        let has_received = !self.received.is_empty();
        for (_, Packet { position, messages }) in self.received.drain(..) {
            if matches!(position, Position::Ordered(_)) {
                receivers[self.id.index()].ordered_packet_count.fetch_sub(1, Ordering::SeqCst);
            }
            messages.into_iter().for_each(&mut handle_message);
        }
        has_received
    }

    /// Moves the messages in `outbox` to the channels that have room. Returns whether this shard sent itself any.
    pub fn send_messages(&mut self, outbox: &mut Outbox<M>) -> bool {
        outbox.has_new_messages = false;
        let capacity = self.capacity;
        let mut destinations = self.outgoing.iter().filter(|it| !outbox.queues[it.peer.index()].is_empty()).peekable();
        let has_remote_messages = destinations.peek().is_some();
        let is_ordered = outbox.is_ordered && has_remote_messages;
        // An ordered step is sent whole or not at all, and nothing overtakes it.
        if is_ordered && !destinations.all(|channel| channel.has_room(capacity)) {
            return false;
        }
        outbox.is_ordered = false;
        let has_own_messages = !outbox.queues[self.id.index()].is_empty();
        if !has_remote_messages && !has_own_messages {
            return false;
        }

        let Interconnect { sequencer, receivers } = self.interconnect;
        let position = sequencer.create_position(is_ordered);
        let create_packet = |destination: CoreId, messages: &mut Vec<M>| {
            if is_ordered {
                receivers[destination.index()].ordered_packet_count.fetch_add(1, Ordering::SeqCst);
            }
            Packet { position: position.clone(), messages: std::mem::take(messages) }
        };
        let mut recipients = heapless::Vec::<CoreId, { ServerConfig::CORES_MAX }>::new();
        for channel in &mut self.outgoing {
            let messages = &mut outbox.queues[channel.peer.index()];
            if !messages.is_empty() && channel.has_room(capacity) {
                let is_enqueued = channel.packets.enqueue(create_packet(channel.peer, messages)).is_ok();
                assert!(is_enqueued, "the channel to shard {} has a single producer", channel.peer.0);
                recipients.extend([channel.peer]);
            }
        }
        if has_own_messages {
            self.loopback.push_back(create_packet(self.id, &mut outbox.queues[self.id.index()]));
        }
        sequencer.publish_position(&position);
        recipients.iter().for_each(|&recipient| self.interconnect.notify_shard(recipient));
        has_own_messages
    }
}

impl<M> ChannelEnd<'_, Producer<'_, Packet<M>>> {
    /// If the channel is full, has the receiver notify this shard when it no longer is.
    fn has_room(&self, capacity: usize) -> bool {
        self.packets.len() < capacity || {
            self.is_sender_waiting.store(true, Ordering::Relaxed);
            fence(Ordering::SeqCst);
            self.packets.len() < capacity
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each shard, on a thread of its own, sends numbered steps to all shards and records the order of their arrival.
    #[test]
    fn concurrent_shards_receive_ordered_steps_in_the_same_order() {
        const STEP_COUNT: usize = 3000;
        let layout = Layout::new(3);
        let run_shard = |mut mailbox: Mailbox<'_, (CoreId, usize)>| {
            let (mut outbox, mut arrivals, mut steps) = (Outbox::new(layout), Vec::new(), 0..STEP_COUNT);
            while arrivals.len() < STEP_COUNT * layout.core_count() {
                if let Some(step) = steps.next() {
                    layout.cores().for_each(|destination| outbox.push_message(destination, (mailbox.id, step)));
                    outbox.require_total_order();
                }
                mailbox.send_messages(&mut outbox);
                std::thread::yield_now();
                mailbox.receive_messages(|message| arrivals.push(message));
            }
            arrivals
        };
        let mut channels = Channels::new(Interconnect::new(layout));
        let orders: Vec<_> = std::thread::scope(|scope| {
            let spawn_shard = |mailbox| scope.spawn(|| run_shard(mailbox));
            let threads: Vec<_> = channels.split_mailboxes(4).into_iter().map(spawn_shard).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).collect()
        });
        assert!(orders[0] == orders[1] && orders[1] == orders[2]);
    }
}
