//! Event counters and latency histograms.

use std::time::Duration;

use hdrhistogram::Histogram;

use crate::protocol::{Refusal, Verb};

macro_rules! counters {
    ($($counter:ident $name:literal $description:literal,)*) => {
        #[derive(Debug, Clone, Copy, PartialEq)]
        pub enum Counter {
            $($counter,)*
        }

        impl Counter {
            pub const ALL: &[Counter] = &[$(Counter::$counter,)*];

            pub fn get_name(self) -> &'static str {
                [$($name,)*][self as usize]
            }

            pub fn get_description(self) -> &'static str {
                [$($description,)*][self as usize]
            }
        }
    };
}

counters! {
    ConnectionsAccepted "connections_accepted" "Connections accepted.",
    ConnectionsMoved "connections_moved" "Connections moved to the core that owns what they use.",
    LocalCommands "commands_local" "Commands run on the core that read them.",
    ForwardedCommands "commands_forwarded" "Commands forwarded to the core that owns their name.",
    MessagesSent "messages_sent" "Messages added to queues.",
    MessagesReceived "messages_received" "Messages taken from queues.",
    MessagesPublished "messages_published" "Messages published to topics.",
    Deliveries "deliveries" "Messages delivered to subscribers.",
    SlowSubscribers "slow_subscribers_disconnected" "Subscribers disconnected for not keeping up.",
    Checkpoints "checkpoints" "Checkpoints finished.",
    ProtocolErrors "protocol_errors" "Connections closed for input that is not the protocol.",
    AccessDenied "refused_access" "Requests refused for a missing or wrong credential, or a missing role.",
    TooLarge "refused_message_too_large" "Requests refused for their size.",
    QueueFull "refused_queue_full" "Messages refused because their queue was full.",
    TooManyQueues "refused_too_many_queues" "Queues refused at the limit on their number.",
    TooManyPatterns "refused_too_many_patterns" "Patterns and bindings refused at the limit on their number.",
    TooManyConnections "refused_too_many_connections" "Connections refused at the limit on their number.",
    OutOfMemory "refused_out_of_memory" "Requests refused at the memory limit.",
    DiskFull "refused_disk_full" "Requests refused because the disk was full.",
    DiskFailed "refused_disk_failed" "Requests refused because the log could not be written.",
}

/// Durations in nanoseconds, to two significant digits.
pub type Latencies = Histogram<u64>;
pub const LATENCY_NS_MAX: u64 = 3600 * 1_000_000_000;

fn record_latency(latencies: &mut Option<Box<Latencies>>, latency: Duration, count: u64) {
    // It grows only as far as the longest latency, since every `info` and scrape copies and reads all of it.
    let new = || Box::new(Histogram::new(2).expect("two digits are supported"));
    latencies
        .get_or_insert_with(new)
        .record_n(LATENCY_NS_MAX.min(latency.as_nanos() as u64), count)
        .expect("a histogram grows to fit");
}

#[derive(Clone)]
pub struct Stats {
    counters: [u64; Counter::ALL.len()],
    /// By verb, for those that have been used.
    commands: [Option<Box<Latencies>>; Verb::COUNT],
    syncs: Option<Box<Latencies>>,
    http_requests: Option<Box<Latencies>>,
}

impl Default for Stats {
    fn default() -> Stats {
        Stats { counters: [0; _], commands: [const { None }; _], syncs: None, http_requests: None }
    }
}

impl Stats {
    #[inline(always)]
    pub fn add_count(&mut self, counter: Counter, count: u64) {
        self.counters[counter as usize] += count;
    }

    pub fn get_count(&self, counter: Counter) -> u64 {
        self.counters[counter as usize]
    }

    pub fn count_refusal(&mut self, refusal: &Refusal) {
        let counter = match refusal {
            Refusal::InBoundQueue(_, cause) => return self.count_refusal(cause),
            Refusal::MessageTooLarge | Refusal::RepliesTooLarge => Counter::TooLarge,
            Refusal::QueueFull => Counter::QueueFull,
            Refusal::TooManyQueues => Counter::TooManyQueues,
            Refusal::TooManyPatterns | Refusal::PatternCostExceeded => Counter::TooManyPatterns,
            Refusal::TooManyConnections => Counter::TooManyConnections,
            Refusal::OutOfMemory => Counter::OutOfMemory,
            Refusal::DiskFull => Counter::DiskFull,
            Refusal::DiskFailed => Counter::DiskFailed,
            _ => return,
        };
        self.add_count(counter, 1);
    }

    #[inline]
    pub fn record_commands(&mut self, verb: Verb, latency: Duration, count: u64) {
        record_latency(&mut self.commands[verb as usize], latency, count);
    }

    pub fn record_sync(&mut self, latency: Duration) {
        record_latency(&mut self.syncs, latency, 1);
    }

    pub fn record_http_request(&mut self, latency: Duration) {
        record_latency(&mut self.http_requests, latency, 1);
    }

    /// The latencies of each verb that has been used.
    pub fn iter_command_latencies(&self) -> impl Iterator<Item = (Verb, &Latencies)> {
        Verb::ALL.iter().zip(&self.commands).filter_map(|(&verb, latencies)| Some((verb, latencies.as_deref()?)))
    }

    pub fn get_sync_latencies(&self) -> Option<&Latencies> {
        self.syncs.as_deref()
    }

    pub fn get_http_latencies(&self) -> Option<&Latencies> {
        self.http_requests.as_deref()
    }

    /// How many commands and job API requests have been answered.
    pub fn count_requests(&self) -> u64 {
        self.iter_command_latencies()
            .map(|(_, latencies)| latencies)
            .chain(self.get_http_latencies())
            .map(Latencies::len)
            .sum()
    }

    pub(super) fn merge_stats(&mut self, other: &Stats) {
        self.counters.iter_mut().zip(other.counters).for_each(|(sum, count)| *sum += count);
        let ours = self.commands.iter_mut().chain([&mut self.syncs, &mut self.http_requests]);
        for (ours, theirs) in ours.zip(other.commands.iter().chain([&other.syncs, &other.http_requests])) {
            match (ours.as_mut(), theirs) {
                (Some(sum), Some(more)) => sum.add(&**more).expect("a histogram grows to fit"),
                (None, more) => ours.clone_from(more),
                (Some(_), None) => {}
            }
        }
    }
}
