//! Every verb, with its spelling, its argument count and its line of help.

use std::ops::RangeInclusive;

/// No upper bound on the argument count. The decoder of a job verb or subcommand applies its own.
const ANY: usize = usize::MAX;

/// A word as a number, so that looking a verb up takes a few comparisons. Setting bit 5 folds the case of letters,
/// and turns nothing else into one.
#[inline(always)]
const fn fold(word: &[u8]) -> u128 {
    let (mut key, mut index) = (0, 0);
    while index < word.len() {
        key = key << 8 | (word[index] | 0x20) as u128;
        index += 1;
    }
    key
}

macro_rules! verbs {
    ($($verb:ident $name:literal $(| $alias:literal)? [$argument_counts:expr] $help:literal,)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Verb {
            $($verb,)*
            Unknown,
        }

        impl Verb {
            pub const ALL: &[Verb] = &[$(Verb::$verb,)* Verb::Unknown];

            fn look_up(word: &[u8]) -> Verb {
                if word.len() > size_of::<u128>() {
                    return Verb::Unknown;
                }
                let key = fold(word);
                $(if key == const { fold($name.as_bytes()) } $(|| key == const { fold($alias.as_bytes()) })? {
                    return Verb::$verb;
                })*
                Verb::Unknown
            }

            pub fn name(self) -> &'static str {
                match self {
                    $(Verb::$verb => $name,)*
                    Verb::Unknown => "unknown",
                }
            }

            /// The numbers of arguments that the verb accepts in RESP framing.
            pub fn get_argument_counts(self) -> RangeInclusive<usize> {
                match self {
                    $(Verb::$verb => $argument_counts,)*
                    Verb::Unknown => 0..=ANY,
                }
            }

            pub fn help(self) -> Option<&'static str> {
                match self {
                    $(Verb::$verb => Some(concat!($name, $help)),)*
                    Verb::Unknown => None,
                }
            }
        }
    };
}

verbs! {
    Send "send" | "push" [2..=2] " QUEUE BODY - add a message to a queue, creating it (also: push)",
    Recv "recv" | "pop" [1..=1] " QUEUE - remove and return the oldest message (also: pop)",
    Pub "pub" [2..=2] " TOPIC BODY - publish a message, and count its deliveries",
    Poll "poll" [1..=2] " QUEUE [MS] - recv that waits for a message",
    Peek "peek" [1..=1] " QUEUE - return the oldest message, and leave it there",
    Len "len" [1..=1] " QUEUE - count the messages in a queue",
    Mq "mq" | "qcreate" [1..=1] " QUEUE - create an empty queue (also: qcreate)",
    Del "del" [1..=ANY] " QUEUE - delete a queue, its messages and its bindings",
    Queues "queues" [0..=0] " - list the queues",
    Sub "sub" [1..=1] " TOPIC - subscribe to a topic",
    Unsub "unsub" [0..=1] " [TOPIC] - drop one subscription, or all of them",
    Psub "psub" [1..=1] " GLOB - subscribe to every topic that a glob matches",
    Punsub "punsub" [0..=1] " [GLOB] - drop one glob subscription, or all of them",
    Rsub "rsub" [1..=1] " REGEX - subscribe to every topic that a regular expression matches",
    Runsub "runsub" [0..=1] " [REGEX] - drop one regex subscription, or all of them",
    Topics "topics" [0..=0] " - list the topics that have subscribers",
    Subs "subs" [0..=0] " - list this connection's subscriptions",
    Bind "bind" [2..=2] " QUEUE GLOB - copy every message on a matching topic into a queue",
    Unbind "unbind" [2..=2] " QUEUE GLOB - remove a binding",
    Bindings "bindings" [0..=0] " - list the bindings",
    Enqueue "enqueue" [1..=ANY] " JSON - store a job, or an array of jobs",
    Take "take" [1..=ANY] " QUEUES [COUNT [MS]] - lease jobs, waiting for the first",
    Ack "ack" [1..=ANY] " ID... - complete leased jobs",
    Fail "fail" [2..=ANY] " ID REASON - report that a leased job failed",
    Extend "extend" [1..=ANY] " ID - restart the clock of a lease",
    Job "job" [1..=ANY] " SUBCOMMAND ... - find, change, retry and delete jobs",
    Cron "cron" [1..=ANY] " SUBCOMMAND ... - define and control recurring jobs",
    Info "info" [0..=1] " [latency] - the server's figures, or its whole latency histograms",
    Backup "backup" [0..=0] " - stream an archive of all stored data",
    Ping "ping" [0..=1] " - check that the server answers",
    Auth "auth" [1..=2] " TOKEN - prove who this connection is",
    Help "help" [0..=1] " [VERB] - describe one verb, or all",
    Strict "strict" [0..=0] " - after one refused send or pub, refuse all later ones on this connection",
    Quit "quit" [0..=0] " - close the connection",
    Publish "publish" [2..=2] " TOPIC BODY - pub, for Redis clients",
    Subscribe "subscribe" [1..=ANY] " TOPIC... - sub, for Redis clients",
    Unsubscribe "unsubscribe" [0..=ANY] " [TOPIC...] - unsub, for Redis clients",
    Psubscribe "psubscribe" [1..=ANY] " GLOB... - psub, for Redis clients",
    Punsubscribe "punsubscribe" [0..=ANY] " [GLOB...] - punsub, for Redis clients",
    Pubsub "pubsub" [1..=ANY] " CHANNELS [GLOB] | NUMSUB [TOPIC...] | NUMPAT - list topics, or count subscriptions",
    Qdelete "qdelete" [1..=1] " QUEUE - del that counts the deleted messages",
    Multi "multi" [0..=0] " - start queueing commands",
    Exec "exec" [0..=0] " - run the queued commands",
    Discard "discard" [0..=0] " - drop the queued commands",
    Reset "reset" [0..=0] " - return the connection to its initial state",
    Echo "echo" [1..=1] " TEXT - return TEXT",
    Time "time" [0..=0] " - the server's Unix time, as seconds and microseconds",
    Command "command" [0..=ANY] " [COUNT | LIST | INFO [VERB...] | DOCS [VERB...]] - describe the verbs",
    Hello "hello" [0..=ANY] " [2|3] - choose the version of RESP",
    Client "client" [1..=ANY] " SUBCOMMAND ... - what Redis clients say as they connect",
    Select "select" [1..=1] " 0 - what Redis clients say as they connect",
}

impl Verb {
    pub const COUNT: usize = Verb::ALL.len();

    /// Whether the verb sends or publishes a message.
    pub fn is_message(self) -> bool {
        matches!(self, Verb::Send | Verb::Pub | Verb::Publish)
    }

    pub fn is_for_jobs(self) -> bool {
        (Verb::Enqueue as u8..=Verb::Cron as u8).contains(&(self as u8))
    }

    #[inline(always)]
    pub fn from_word(word: &[u8]) -> Verb {
        // With the length known, the commonest verbs take one comparison each.
        match word.len() {
            4 if fold(word) == const { fold(b"send") } => Verb::Send,
            4 if fold(word) == const { fold(b"recv") } => Verb::Recv,
            3 if fold(word) == const { fold(b"pub") } => Verb::Pub,
            _ => Verb::look_up(word),
        }
    }

    #[inline]
    pub fn is_for_lines(self) -> bool {
        self != Verb::Unknown && !self.is_for_redis_clients()
    }

    /// Whether only RESP framing has the verb, since its replies have Redis's shapes.
    #[inline]
    pub fn is_for_redis_clients(self) -> bool {
        (Verb::Publish as u8..=Verb::Select as u8).contains(&(self as u8))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn verbs_ignore_case_and_nothing_else() {
        for &verb in Verb::ALL {
            assert_eq!(Verb::from_word(verb.name().to_uppercase().as_bytes()), verb);
        }
        assert_eq!(Verb::from_word(b"Push"), Verb::Send);
        for word in [&b""[..], b"\0send", b"sen", b"sendd", b"\x13end", b"aaaaaaaaaaaaaaaaaaaasend"] {
            assert_eq!(Verb::from_word(word), Verb::Unknown, "{word:?}");
        }
    }
}
