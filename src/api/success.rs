//! The bulk success, with which workers complete most jobs.

use std::borrow::Cow;
use std::fmt;

use foldhash::HashSet;
use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, SeqAccess, Visitor};

use super::codec::{Body, RequestObject, array, object, parse_integer};
use super::report::LeaseNumber;
use super::{Answer, Call, invalid};
use crate::job::{Held, JobError, JobId};
use crate::job_ops::Jobs;

pub const SUCCESS_BODY_BYTES_MAX: usize = 8 << 20;
/// More than fit in a body if they are well formed. Shorter strings would take many times their size to decode.
const ID_COUNT_MAX: usize = SUCCESS_BODY_BYTES_MAX / JobId::LEN;
/// Bounds the memory that the engine uses for one request.
const IDS_PER_CALL: usize = 16 * 1024;

/// Splits `ID` or `ID:LEASE`. Returns `None` if the lease is not an integer.
pub fn split_lease(text: &str) -> Option<(&str, Option<u64>)> {
    let Some((id, lease)) = text.split_once(':') else { return Some((text, None)) };
    Some((id, Some(parse_integer(lease)?)))
}

fn parse_lease_key(text: &str) -> Option<Held> {
    if text.len() == JobId::LEN {
        return JobId::parse(text).map(Held::from);
    }
    let (id, lease) = split_lease(text)?;
    Some(Held { id: JobId::parse(id)?, lease })
}

pub(super) async fn ack_bulk(call: &Call<'_>, jobs: &Jobs) -> Result<Answer, JobError> {
    let SuccessBody { ids: IdList(ids), lease } = Body { format: call.body_format, bytes: call.body }.record()?;
    if !(1..=ID_COUNT_MAX).contains(&ids.len()) {
        return Err(invalid(format_args!("ids must have 1 to {ID_COUNT_MAX} items")));
    }
    let lease = call.resolve_lease(lease)?;
    if lease.is_some() && (ids.len() > 1 || ids[0].0.contains(':')) {
        return Err(invalid("lease applies to a single id; write each item of ids as ID:LEASE"));
    }

    let mut completed = Vec::new();
    for chunk in ids.chunks(IDS_PER_CALL) {
        let held = chunk.iter().filter_map(|IdText(text)| parse_lease_key(text));
        completed.extend(
            jobs.actions.ack_jobs(held.map(|held| Held { lease: held.lease.or(lease), ..held }).collect()).await?,
        );
    }
    if completed.len() == ids.len() && !completed.contains(&false) {
        return Ok(Answer::Done);
    }

    // Only an item's first occurrence counts: a repeat finds the job completed already.
    let mut completed = completed.into_iter();
    let mut seen = HashSet::default();
    let missed = ids.iter().map(|IdText(text)| &**text).filter(|text| {
        let is_missed = parse_lease_key(text).is_none() || completed.next() == Some(false);
        seen.insert(*text) && is_missed
    });
    let not_found: Vec<_> = missed.collect();
    if not_found.is_empty() {
        return Ok(Answer::Done);
    }
    Ok(Answer::Partial(call.encoded(object(|reply| reply.field("not_found", array(not_found))), 1)))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SuccessBody<'a> {
    #[serde(borrow)]
    ids: IdList<'a>,
    lease: Option<LeaseNumber>,
}

impl RequestObject for SuccessBody<'_> {}

#[derive(Deserialize)]
struct IdText<'a>(#[serde(borrow)] Cow<'a, str>);

/// Holds at most one item more than [`ID_COUNT_MAX`].
struct IdList<'a>(Vec<IdText<'a>>);

impl<'de: 'a, 'a> Deserialize<'de> for IdList<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(IdListVisitor)
    }
}

struct IdListVisitor;

impl<'de> Visitor<'de> for IdListVisitor {
    type Value = IdList<'de>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an array of strings, each ID or ID:LEASE")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<IdList<'de>, A::Error> {
        let mut ids = Vec::new();
        while let Some(id) = items.next_element()? {
            ids.push(id);
            if ids.len() > ID_COUNT_MAX {
                IgnoredAny.visit_seq(items)?;
                break;
            }
        }
        Ok(IdList(ids))
    }
}
