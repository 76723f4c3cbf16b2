//! The body of a patch, in which an absent field differs from a null one.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::codec::{Body, Integer, RequestObject, Strict, Timestamp, present};
use super::enqueue::BackoffBody;
use crate::job::{Backoff, JobError, Name, Patch, RetentionPatch};

type Field<T> = Option<Option<T>>;
/// A field of a job that no patch can change.
type Fixed = Option<IgnoredAny>;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct PatchBody {
    #[serde(deserialize_with = "present")]
    queue: Field<String>,
    #[serde(deserialize_with = "present")]
    priority: Field<Integer<u16>>,
    #[serde(deserialize_with = "present")]
    ready_at: Field<Timestamp>,
    #[serde(deserialize_with = "present")]
    retry_limit: Field<Integer<u32>>,
    #[serde(deserialize_with = "present")]
    backoff: Field<Strict<BackoffBody>>,
    #[serde(deserialize_with = "present")]
    retention: Field<Strict<RetentionBody>>,
    #[serde(deserialize_with = "present")]
    timeout_ms: Field<Integer<u64>>,
    #[serde(deserialize_with = "present")]
    payload: Fixed,
    id: Fixed,
    #[serde(rename = "type")]
    kind: Fixed,
    status: Fixed,
    attempts: Fixed,
    unique_key: Fixed,
    unique_while: Fixed,
    batch: Fixed,
    budgets: Fixed,
}

impl RequestObject for PatchBody {
    const READ_ONLY_FIELDS: &[&str] =
        &["lease", "lost_deliveries", "dequeued_at", "failed_at", "completed_at", "purge_at", "duplicate", "folded"];
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an object with completed_ms or dead_ms")]
struct RetentionBody {
    #[serde(deserialize_with = "present")]
    completed_ms: Field<Integer<u64>>,
    #[serde(deserialize_with = "present")]
    dead_ms: Field<Integer<u64>>,
}

impl RequestObject for RetentionBody {}

pub(super) fn decode(body: Body<'_>) -> Result<Patch, JobError> {
    let body: PatchBody = body.record()?;
    let fixed = [
        ("payload", body.payload),
        ("id", body.id),
        ("type", body.kind),
        ("status", body.status),
        ("attempts", body.attempts),
        ("unique_key", body.unique_key),
        ("unique_while", body.unique_while),
        ("batch", body.batch),
        ("budgets", body.budgets),
    ];
    if let Some((name, _)) = fixed.iter().find(|(_, value)| value.is_some()) {
        return Err(JobError::Inapplicable(format!("{name} cannot be changed")));
    }
    let queue = not_null("queue", body.queue)?.as_deref().map(Name::new).transpose();
    let retention = |Strict(RetentionBody { completed_ms, dead_ms })| RetentionPatch {
        completed_ms: unwrap_integer(completed_ms),
        dead_ms: unwrap_integer(dead_ms),
    };
    Ok(Patch {
        queue: queue.map_err(|error| JobError::Inapplicable(format!("queue: {error}")))?,
        priority: not_null("priority", unwrap_integer(body.priority))?,
        ready_at: body.ready_at.map(|ready_at| ready_at.map(Timestamp::to_millis)),
        retry_limit: unwrap_integer(body.retry_limit),
        backoff: body.backoff.map(|backoff| backoff.map(Backoff::from)),
        retention: body.retention.map(|patch| patch.map(retention)),
        timeout_ms: unwrap_integer(body.timeout_ms),
    })
}

fn unwrap_integer<T>(field: Field<Integer<T>>) -> Field<T> {
    field.map(|value| value.map(Integer::into_inner))
}

fn not_null<T>(name: &str, field: Field<T>) -> Result<Option<T>, JobError> {
    field.map(|value| value.ok_or_else(|| JobError::Inapplicable(format!("{name} cannot be null")))).transpose()
}
