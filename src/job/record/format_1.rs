//! Storage format 1 of job records: concatenated MessagePack values. It imports nothing from the rest of the crate.
//!
//! A struct is an array of its fields, in order. A unit variant is its name, and any other variant is a map from its
//! name to its content. `None` is nil, and an integer has its shortest encoding. Times are Unix milliseconds.
//!
//! Changing a variant's name, or the order, number or type of any fields, makes stored data unreadable.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

#[derive(Serialize, Deserialize)]
pub enum Record<'a> {
    Job(Job<'a>),
    /// A job's id and its new state.
    State(u64, State<'a>),
    /// A job's id and one of its failures.
    Error(u64, JobError<'a>),
    /// The id of a deleted job.
    Gone(u64),
    Paused {
        queue: &'a str,
        version: u64,
        paused: bool,
    },
    Floor {
        ids: u64,
        leases: u64,
    },
    /// A `head` of `None` deletes the group.
    Group {
        name: &'a str,
        version: u64,
        head: Option<GroupHead<'a>>,
    },
    /// An `entry` of `None` deletes the entry.
    Entry {
        group: &'a str,
        name: &'a str,
        version: u64,
        entry: Option<PositionedEntry<'a>>,
    },
}

#[derive(Serialize, Deserialize)]
pub struct Job<'a> {
    pub id: u64,
    pub kind: &'a str,
    pub payload: Payload<'a>,
    pub state: State<'a>,
}

/// JSON is stored as a string, and MessagePack as binary. There is no other tag.
pub enum Payload<'a> {
    Json(&'a [u8]),
    MessagePack(&'a [u8]),
}

#[derive(Serialize, Deserialize)]
pub struct State<'a> {
    pub version: u32,
    pub queue: &'a str,
    pub priority: u16,
    pub status: Status,
    pub open: bool,
    pub ready_at: u64,
    pub options: Option<Options<'a>>,
    pub progress: Option<Progress>,
}

#[derive(Serialize, Deserialize)]
pub enum Status {
    Scheduled,
    Ready,
    InFlight,
    Completed,
    Dead,
}

#[derive(Serialize, Deserialize)]
pub struct Options<'a> {
    pub retry_limit: Option<u32>,
    pub backoff: Option<Backoff>,
    pub retention: Option<Retention>,
    pub timeout_ms: Option<u64>,
    #[serde(borrow)]
    pub key: Option<Key<'a>>,
}

#[derive(Serialize, Deserialize)]
pub struct Backoff {
    pub base_ms: u32,
    pub exponent: f32,
    pub jitter_ms: u32,
}

#[derive(Serialize, Deserialize)]
pub struct Retention {
    pub completed_ms: Option<u64>,
    pub dead_ms: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub enum Key<'a> {
    Unique { key: &'a str, scope: UniqueScope },
    Batch { key: &'a str, when: &'a str, fold: &'a str },
}

#[derive(Serialize, Deserialize)]
pub enum UniqueScope {
    Queued,
    Active,
    Exists,
}

#[derive(Serialize, Deserialize)]
pub struct Progress {
    pub attempts: u32,
    pub lost_deliveries: u32,
    pub dequeued_at: Option<u64>,
    pub failed_at: Option<u64>,
    pub completed_at: Option<u64>,
    pub purge_at: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub struct JobError<'a> {
    pub attempt: u32,
    pub message: &'a str,
    pub error_type: Option<&'a str>,
    pub backtrace: Option<&'a str>,
    pub dequeued_at: u64,
    pub failed_at: u64,
}

#[derive(Serialize, Deserialize)]
pub struct GroupHead<'a> {
    pub timezone: Option<&'a str>,
    pub pause: Pause,
    pub created: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Pause {
    pub paused: bool,
    pub paused_at: Option<u64>,
    pub resumed_at: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub struct PositionedEntry<'a> {
    #[serde(borrow)]
    pub entry: Entry<'a>,
    pub position: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Entry<'a> {
    #[serde(borrow)]
    pub spec: EntrySpec<'a>,
    pub pause: Pause,
    pub next_enqueue_at: Option<u64>,
    pub last_enqueue_at: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub struct EntrySpec<'a> {
    pub name: &'a str,
    pub expression: &'a str,
    pub timezone: Option<&'a str>,
    pub paused: Option<bool>,
    pub job: JobTemplate<'a>,
}

#[derive(Serialize, Deserialize)]
pub struct JobTemplate<'a> {
    pub queue: &'a str,
    pub kind: &'a str,
    pub payload: Payload<'a>,
    pub priority: u16,
    pub ready_at: Option<u64>,
    pub options: Option<Options<'a>>,
}

impl Record<'_> {
    pub fn write_to(&self, log: &mut Vec<u8>) {
        rmp_serde::encode::write(log, self).expect("JSON payloads are UTF-8, and writing to a Vec cannot fail");
    }
}

/// Returns the records in `log`, which borrow their strings from it. Items after an error are meaningless.
pub fn parse_records(log: &[u8]) -> impl Iterator<Item = Result<Record<'_>, String>> {
    /// Keeps an error inside a record distinct from the end of `log`.
    struct Parsed<'a>(Result<Record<'a>, String>);

    impl<'de> Deserialize<'de> for Parsed<'de> {
        fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            Ok(Self(Record::deserialize(deserializer).map_err(|error| error.to_string())))
        }
    }

    // A borrowing deserializer does not expose its position. `Option` reads one marker byte, and fails only at the end.
    let mut deserializer = rmp_serde::Deserializer::from_read_ref(log);
    std::iter::from_fn(move || match Option::<Parsed>::deserialize(&mut deserializer).ok()? {
        Some(Parsed(record)) => Some(record),
        None => Some(Err("expected a record, found nil".into())),
    })
}

impl Serialize for Payload<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Json(bytes) => serializer.serialize_str(str::from_utf8(bytes).map_err(ser::Error::custom)?),
            Self::MessagePack(bytes) => serializer.serialize_bytes(bytes),
        }
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Payload<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct PayloadVisitor;

        impl<'de> de::Visitor<'de> for PayloadVisitor {
            type Value = Payload<'de>;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("a payload, as a string or binary")
            }

            fn visit_borrowed_str<E: de::Error>(self, json: &'de str) -> Result<Self::Value, E> {
                Ok(Payload::Json(json.as_bytes()))
            }

            fn visit_borrowed_bytes<E: de::Error>(self, msgpack: &'de [u8]) -> Result<Self::Value, E> {
                Ok(Payload::MessagePack(msgpack))
            }
        }

        deserializer.deserialize_any(PayloadVisitor)
    }
}
