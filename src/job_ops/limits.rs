//! The limits that a request must satisfy, checked before anything is changed.

use crate::config::JobsConfig;
use crate::job::{Backoff, JobError, Key, NewJob, Options, Patch, Queues};

/// A batch program is stored with its job, and with each change to it.
const PROGRAM_BYTES_MAX: usize = 64 << 10;
/// Each is looked up whenever the consumer is served.
const TAKEN_QUEUES_MAX: usize = 4096;

pub(super) fn check_bulk(config: &JobsConfig, jobs: &[NewJob]) -> Result<(), JobError> {
    let count_max = config.max_bulk;
    if jobs.len() > count_max {
        return Err(JobError::Oversized(format!(
            "{} jobs are more than jobs.max_bulk allows ({count_max})",
            jobs.len()
        )));
    }
    let check = |(index, job)| check_job(config, job).map_err(|error| error.within(format_args!("jobs[{index}]")));
    jobs.iter().enumerate().try_for_each(check)
}

pub fn check_job(config: &JobsConfig, job: &NewJob) -> Result<(), JobError> {
    check_name(config, "queue", &job.queue)?;
    check_name(config, "type", &job.kind)?;
    let (size, bytes_max) = (job.payload.as_bytes().len(), config.max_payload_size);
    if size > bytes_max {
        return Err(JobError::Oversized(format!("the payload is {size} bytes; jobs.max_payload_size is {bytes_max}")));
    }
    let options = Options::or_none(&job.options);
    check_policy(options.backoff, options.timeout_ms)?;
    match &options.key {
        None => Ok(()),
        Some(Key::Unique { key, .. }) => check_length("unique_key", key, config.max_key_size),
        Some(Key::Batch(batch)) => {
            check_length("batch.key", &batch.key, config.max_key_size)?;
            match batch.when.len().max(batch.fold.len()) {
                ..=PROGRAM_BYTES_MAX => Ok(()),
                _ => Err(JobError::Invalid(format!("a batch program is at most {PROGRAM_BYTES_MAX} bytes long"))),
            }
        }
    }
}

pub(super) fn check_patch(config: &JobsConfig, patch: &Patch) -> Result<(), JobError> {
    if let Some(queue) = &patch.queue {
        check_name(config, "queue", queue).map_err(|error| JobError::Inapplicable(error.to_string()))?;
    }
    check_policy(patch.backoff.flatten(), patch.timeout_ms.flatten())
}

/// Returns `queues` without duplicates.
pub(super) fn check_queues(config: &JobsConfig, mut queues: Queues) -> Result<Queues, JobError> {
    if let Queues::Named(names) = &mut queues {
        if !(1..=TAKEN_QUEUES_MAX).contains(&names.len()) {
            return Err(JobError::Invalid(format!("name 1 to {TAKEN_QUEUES_MAX} queues, or take from all")));
        }
        names.iter().try_for_each(|name| check_name(config, "queue", name))?;
        names.sort_unstable();
        names.dedup();
    }
    Ok(queues)
}

pub(super) fn check_name(config: &JobsConfig, field: &str, name: &str) -> Result<(), JobError> {
    check_length(field, name, config.max_name_size)
}

pub(super) fn check_cron_name(config: &JobsConfig, field: &str, name: &str) -> Result<(), JobError> {
    if name.contains(char::is_control) {
        return Err(JobError::Invalid(format!("{field} must not contain a control character")));
    }
    check_name(config, field, name)
}

fn check_length(field: &str, text: &str, bytes_max: usize) -> Result<(), JobError> {
    if (1..=bytes_max).contains(&text.len()) {
        return Ok(());
    }
    Err(JobError::Invalid(format!("{field} is {} bytes long; it must be 1 to {bytes_max}", text.len())))
}

fn check_policy(backoff: Option<Backoff>, timeout_ms: Option<u64>) -> Result<(), JobError> {
    if backoff.is_some_and(|backoff| !backoff.exponent.is_finite()) {
        return Err(JobError::Invalid("backoff.exponent must be a finite number".into()));
    }
    if timeout_ms == Some(0) {
        return Err(JobError::Invalid("timeout_ms must be at least 1; leave it out for no timeout".into()));
    }
    Ok(())
}
