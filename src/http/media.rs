//! Chooses formats from `Content-Type` and `Accept`.

use hyper::HeaderMap;
use hyper::header::{ACCEPT, CONTENT_TYPE};

use crate::job::payload::Format;

/// How the records of a take stream are delimited.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StreamFormat {
    JsonLines,
    MessagePack,
    ServerSentEvents,
}

/// The media types for each value. The first entry is the default, and a value's first entry is its proper name.
pub struct MediaTypes<T: 'static>(&'static [(&'static str, T)]);

pub const BODIES: MediaTypes<Format> =
    MediaTypes(&[("application/json", Format::Json), ("application/msgpack", Format::MessagePack)]);

pub const STREAMS: MediaTypes<StreamFormat> = MediaTypes(&[
    ("application/x-ndjson", StreamFormat::JsonLines),
    ("application/vnd.zizq.msgpack-stream", StreamFormat::MessagePack),
    ("text/event-stream", StreamFormat::ServerSentEvents),
    ("application/json", StreamFormat::JsonLines),
    ("application/msgpack", StreamFormat::MessagePack),
]);

impl<T: Copy + PartialEq> MediaTypes<T> {
    pub fn names(&self) -> Vec<&'static str> {
        self.0.iter().map(|(name, _)| *name).collect()
    }

    pub fn name_of(&self, value: T) -> &'static str {
        self.0.iter().find(|(_, known)| *known == value).expect("every value has a media type").0
    }

    /// The format of the request's body, if it is one of these.
    pub fn sent(&self, headers: &HeaderMap) -> Option<T> {
        let Some(header) = headers.get(CONTENT_TYPE) else { return Some(self.0[0].1) };
        let sent = MediaRange::parse(header.to_str().ok()?).name;
        self.0.iter().find(|(name, _)| name.eq_ignore_ascii_case(sent)).map(|(_, value)| *value)
    }

    /// The format that the client likes best: by weight, then a named type before a wildcard, then our own order.
    pub fn accepted(&self, headers: &HeaderMap) -> Option<T> {
        let ranges = || {
            let lists = headers.get_all(ACCEPT).into_iter().filter_map(|header| header.to_str().ok());
            lists.flat_map(|list| list.split(',')).filter(|range| !range.trim().is_empty()).map(MediaRange::parse)
        };
        if ranges().next().is_none() {
            return Some(self.0[0].1);
        }
        let scored = self.0.iter().rev().filter_map(|(name, value)| {
            let (precision, weight) =
                ranges().filter_map(|range| Some((range.precision(name)?, range.weight))).max()?;
            (weight > 0).then_some(((weight, precision), *value))
        });
        scored.max_by_key(|(score, _)| *score).map(|(_, value)| value)
    }
}

struct MediaRange<'a> {
    name: &'a str,
    /// The `q` parameter, in thousandths.
    weight: u16,
}

impl<'a> MediaRange<'a> {
    fn parse(text: &'a str) -> Self {
        let mut parts = text.split(';').map(str::trim);
        let name = parts.next().unwrap_or_default();
        let weight = parts.find_map(|part| part.strip_prefix(['q', 'Q'])?.strip_prefix('=')?.parse::<f32>().ok());
        Self { name, weight: (weight.unwrap_or(1.0) * 1000.0) as u16 }
    }

    /// How exactly this range names `media_type`, if it covers it at all.
    fn precision(&self, media_type: &str) -> Option<u8> {
        match self.name.strip_suffix("/*") {
            None => self.name.eq_ignore_ascii_case(media_type).then_some(2),
            Some("*") => Some(0),
            Some(family) => media_type.split('/').next()?.eq_ignore_ascii_case(family).then_some(1),
        }
    }
}
