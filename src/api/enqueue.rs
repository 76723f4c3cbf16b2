//! The body of an enqueue.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::{Deserializer, Error, IgnoredAny, SeqAccess, Visitor};

use super::codec::{Body, Integer, RequestObject, Strict, Timestamp, WirePayload};
use super::invalid;
use crate::job::{Backoff, Batch, DEFAULT_PRIORITY, JobError, Key, Name, NewJob, Options, Retention, UniqueScope};

/// The highest that `jobs.max_bulk` can be set. Decoding stops there, before the engine is asked.
const BULK_MAX: usize = 1_000_000;
const RECENT_NAMES_MAX: usize = 16;

pub fn decode_job(body: Body<'_>, recent: &mut Recent) -> Result<NewJob, JobError> {
    body.record::<JobBody>()?.into_job(recent)
}

/// Decodes a bare array of jobs.
pub fn decode_jobs(body: Body<'_>) -> Result<Vec<NewJob>, JobError> {
    body.decode::<JobList>()?.0
}

pub(super) fn decode_bulk(body: Body<'_>) -> Result<Vec<NewJob>, JobError> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Bulk {
        jobs: JobList,
    }
    impl RequestObject for Bulk {
        const READ_ONLY_FIELDS: &[&str] = &["pages"];
    }
    body.record::<Bulk>()?.jobs.0
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a job")]
pub(super) struct JobBody<'a> {
    #[serde(borrow)]
    queue: Cow<'a, str>,
    #[serde(borrow, rename = "type")]
    kind: Cow<'a, str>,
    payload: WirePayload,
    priority: Option<Integer<u16>>,
    ready_at: Option<Timestamp>,
    retry_limit: Option<Integer<u32>>,
    backoff: Option<Strict<BackoffBody>>,
    retention: Option<Strict<RetentionBody>>,
    timeout_ms: Option<Integer<u64>>,
    unique_key: Option<String>,
    #[serde(borrow)]
    unique_while: Option<Cow<'a, str>>,
    batch: Option<Strict<BatchBody>>,
    budgets: Option<Vec<IgnoredAny>>,
}

impl RequestObject for JobBody<'_> {
    const READ_ONLY_FIELDS: &[&str] = &[
        "id",
        "status",
        "attempts",
        "lease",
        "lost_deliveries",
        "dequeued_at",
        "failed_at",
        "completed_at",
        "purge_at",
        "duplicate",
        "folded",
    ];
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with base_ms, exponent and jitter_ms")]
pub(super) struct BackoffBody {
    base_ms: Integer<u32>,
    exponent: f32,
    jitter_ms: Integer<u32>,
}

impl RequestObject for BackoffBody {}

impl From<Strict<BackoffBody>> for Backoff {
    fn from(Strict(body): Strict<BackoffBody>) -> Self {
        Self { base_ms: body.base_ms.0, exponent: body.exponent, jitter_ms: body.jitter_ms.0 }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with completed_ms or dead_ms")]
struct RetentionBody {
    completed_ms: Option<Integer<u64>>,
    dead_ms: Option<Integer<u64>>,
}

impl RequestObject for RetentionBody {}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with key, when and fold")]
struct BatchBody {
    key: String,
    when: Arc<str>,
    fold: Arc<str>,
}

impl RequestObject for BatchBody {}

impl JobBody<'_> {
    pub(super) fn into_job(self, recent: &mut Recent) -> Result<NewJob, JobError> {
        if self.budgets.is_some_and(|budgets| !budgets.is_empty()) {
            return Err(JobError::Inapplicable("budgets are not offered, so the job would run unthrottled".into()));
        }
        let key = match (self.unique_key, self.unique_while, self.batch) {
            (None, None, None) => None,
            (Some(key), scope, None) => {
                let scope = scope.map_or(Some(UniqueScope::default()), |scope| UniqueScope::parse(&scope));
                Some(Key::Unique { key, scope: scope.ok_or_else(|| invalid(UNKNOWN_SCOPE))? })
            }
            (None, None, Some(Strict(BatchBody { key, when, fold }))) => Some(Key::Batch(Batch { key, when, fold })),
            (None, Some(_), _) => return Err(invalid("unique_while needs a unique_key")),
            (Some(_), _, Some(_)) => return Err(invalid("a job cannot have both a unique_key and a batch")),
        };
        let retention = |Strict(RetentionBody { completed_ms, dead_ms })| Retention {
            completed_ms: completed_ms.map(Integer::into_inner),
            dead_ms: dead_ms.map(Integer::into_inner),
        };
        Ok(NewJob {
            queue: recent.name(&self.queue).map_err(|error| error.within("queue"))?,
            kind: recent.name(&self.kind).map_err(|error| error.within("type"))?,
            payload: self.payload.0,
            priority: self.priority.map_or(DEFAULT_PRIORITY, Integer::into_inner),
            ready_at: self.ready_at.map(Timestamp::to_millis),
            options: recent.options(Options {
                retry_limit: self.retry_limit.map(Integer::into_inner),
                backoff: self.backoff.map(Backoff::from),
                retention: self.retention.map(retention),
                timeout_ms: self.timeout_ms.map(Integer::into_inner),
                key,
            }),
        })
    }
}

const UNKNOWN_SCOPE: &str = "unique_while must be queued, active or exists";

/// What earlier jobs of a request or pipeline held. Later ones mostly repeat it, and then share its allocation.
#[derive(Default)]
pub struct Recent {
    names: heapless::HistoryBuf<Name, RECENT_NAMES_MAX>,
    options: Option<Arc<Options>>,
}

impl Recent {
    fn name(&mut self, text: &str) -> Result<Name, JobError> {
        if let Some(known) = self.names.iter().find(|known| known.as_str() == text) {
            return Ok(known.clone());
        }
        Name::new(text).inspect(|name| self.names.write(name.clone()))
    }

    fn options(&mut self, options: Options) -> Option<Arc<Options>> {
        if *Options::or_none(&self.options) != options {
            self.options = options.shared();
        }
        self.options.clone()
    }
}

/// An array of jobs, or the first that is unacceptable. Either kind of error names the item.
struct JobList(Result<Vec<NewJob>, JobError>);

impl<'de> Deserialize<'de> for JobList {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(JobListVisitor)
    }
}

struct JobListVisitor;

impl<'de> Visitor<'de> for JobListVisitor {
    type Value = JobList;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an array of jobs")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<JobList, A::Error> {
        let mut jobs = Vec::new();
        let mut recent = Recent::default();
        let refusal = loop {
            let index = jobs.len();
            let item = items.next_element::<Strict<JobBody>>();
            match item.map_err(|error| A::Error::custom(format_args!("jobs[{index}]: {error}")))? {
                None => return Ok(JobList(Ok(jobs))),
                Some(_) if index == BULK_MAX => break JobError::Oversized("more jobs than jobs.max_bulk".into()),
                Some(Strict(body)) => match body.into_job(&mut recent) {
                    Ok(job) => jobs.push(job),
                    Err(error) => break error.within(format_args!("jobs[{index}]")),
                },
            }
        };
        while items.next_element::<IgnoredAny>()?.is_some() {}
        Ok(JobList(Err(refusal)))
    }
}
