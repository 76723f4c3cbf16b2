//! What the server and a child say to each other: MessagePack, each message after its length.

use std::io::{self, Read, Write};

use serde::{Deserialize, Serialize, Serializer};

use super::{FoldError, JqError, Merged};

/// Sent after the processor time that each of its payloads may take.
#[derive(Serialize, Deserialize)]
pub(super) enum Request<'a> {
    /// Answered by a [`MatchReply`].
    Match { filter: &'a str, payloads: Vec<Json<'a>> },
    /// Answered by a [`FoldReply`].
    Fold { runs: Vec<Run<'a>>, payload_bytes_max: usize },
}

pub(super) type MatchReply = Result<Vec<bool>, JqError>;

/// A payload is sent back only if a fold made it.
pub(super) type FoldReply = Result<Vec<Vec<Merged<Option<String>>>>, FoldError>;

#[derive(Serialize, Deserialize)]
pub(super) struct Run<'a> {
    #[serde(borrow)]
    pub open: Option<Item<'a>>,
    pub incoming: Vec<Item<'a>>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Item<'a> {
    pub when: &'a str,
    pub fold: &'a str,
    pub payload: Json<'a>,
}

/// JSON text, sent as one run of bytes.
#[derive(Clone, Copy, Deserialize)]
#[serde(transparent)]
pub(super) struct Json<'a>(pub &'a [u8]);

impl Serialize for Json<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0)
    }
}

const LENGTH_BYTES: usize = size_of::<usize>();

pub(super) fn send(mut to: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut frame = vec![0; LENGTH_BYTES];
    rmp_serde::encode::write(&mut frame, message).map_err(io::Error::other)?;
    let length = frame.len() - LENGTH_BYTES;
    frame[..LENGTH_BYTES].copy_from_slice(&length.to_ne_bytes());
    to.write_all(&frame)
}

/// Reads one message, which borrows from `frame`.
pub(super) fn receive<'a, T: Deserialize<'a>>(mut from: impl Read, frame: &'a mut Vec<u8>) -> io::Result<T> {
    let mut length = [0; LENGTH_BYTES];
    from.read_exact(&mut length)?;
    frame.resize(usize::from_ne_bytes(length), 0);
    from.read_exact(frame)?;
    rmp_serde::from_slice(frame).map_err(io::Error::other)
}
