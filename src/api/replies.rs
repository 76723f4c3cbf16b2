//! Jobs, their errors and their queues, as clients see them. A field that is not set is left out.

use super::codec::{Encode, Object, Writer, object};
use crate::job::{Enqueued, ErrorRecord, JobId, JobView, Key, NewJob, Options, Outcome, QueueStats, Status};

/// Enough for most jobs without their payloads, to size a buffer by.
pub(super) const JOB_BYTES_TYPICAL: usize = 200;

pub struct WithPayload<'a>(pub &'a JobView);

impl Encode for &JobView {
    fn encode(self, writer: &mut Writer<'_>) {
        object(|job| job.view(self)).encode(writer);
    }
}

impl Encode for WithPayload<'_> {
    fn encode(self, writer: &mut Writer<'_>) {
        object(|job| job.view(self.0).field("payload", &self.0.payload)).encode(writer);
    }
}

impl Encode for &Enqueued {
    fn encode(self, writer: &mut Writer<'_>) {
        let (duplicate, folded) = (self.outcome == Outcome::Duplicate, self.outcome == Outcome::Folded);
        object(|job| job.view(&self.job).field("duplicate", duplicate).field("folded", folded)).encode(writer);
    }
}

/// The template of a cron entry.
impl Encode for &NewJob {
    fn encode(self, writer: &mut Writer<'_>) {
        object(|job| {
            job.field("type", self.kind.as_str()).field("queue", self.queue.as_str()).field("priority", self.priority);
            job.options(Options::or_none(&self.options)).field("payload", &self.payload)
        })
        .encode(writer);
    }
}

impl Object<'_, '_> {
    fn view(&mut self, job: &JobView) -> &mut Self {
        let progress = &job.progress;
        self.field("id", job.id)
            .field("type", job.kind.as_str())
            .field("queue", job.queue.as_str())
            .field("priority", job.priority)
            .field("status", job.status)
            .field("ready_at", job.ready_at)
            .field("attempts", progress.attempts)
            .optional("lost_deliveries", Some(progress.lost_deliveries).filter(|lost| *lost > 0))
            .optional("dequeued_at", progress.dequeued_at)
            .optional("failed_at", progress.failed_at)
            .optional("completed_at", progress.completed_at)
            .optional("purge_at", progress.purge_at)
            .optional("lease", job.lease);
        match &job.options {
            Some(options) => self.options(options),
            None => self,
        }
    }

    fn options(&mut self, options: &Options) -> &mut Self {
        let backoff = options.backoff.map(|backoff| {
            object(move |fields| {
                fields.field("base_ms", backoff.base_ms).field("exponent", backoff.exponent);
                fields.field("jitter_ms", backoff.jitter_ms)
            })
        });
        let retention = options.retention.map(|kept| {
            object(move |fields| fields.optional("completed_ms", kept.completed_ms).optional("dead_ms", kept.dead_ms))
        });
        self.optional("retry_limit", options.retry_limit)
            .optional("backoff", backoff)
            .optional("retention", retention)
            .optional("timeout_ms", options.timeout_ms);
        match &options.key {
            None => self,
            Some(Key::Unique { key, scope }) => self.field("unique_key", &**key).field("unique_while", scope.as_str()),
            Some(Key::Batch(batch)) => self.field(
                "batch",
                object(|fields| {
                    fields.field("key", &*batch.key).field("when", &*batch.when).field("fold", &*batch.fold)
                }),
            ),
        }
    }
}

impl Encode for JobId {
    fn encode(self, writer: &mut Writer<'_>) {
        writer.plain_text(&self.to_ascii());
    }
}

impl Encode for Status {
    fn encode(self, writer: &mut Writer<'_>) {
        writer.plain_text(self.as_str().as_bytes());
    }
}

impl Encode for &ErrorRecord {
    fn encode(self, writer: &mut Writer<'_>) {
        object(|record| {
            record
                .field("attempt", self.attempt)
                .field("message", &*self.message)
                .optional("error_type", self.error_type.as_deref())
                .optional("backtrace", self.backtrace.as_deref())
                .field("dequeued_at", self.dequeued_at)
                .field("failed_at", self.failed_at)
        })
        .encode(writer);
    }
}

impl Encode for &QueueStats {
    fn encode(self, writer: &mut Writer<'_>) {
        object(|queue| {
            queue.field("name", self.name.as_str()).field("paused", self.paused);
            for status in Status::ALL {
                queue.field(status.as_str(), self.counts[status as usize]);
            }
            queue.optional("oldest_ready_age_ms", self.oldest_ready_age_ms)
        })
        .encode(writer);
    }
}
