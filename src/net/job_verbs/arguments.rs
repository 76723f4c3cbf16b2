//! From the arguments of a job verb to what it asks for.

use std::time::Duration;

use bytes::Bytes;

use crate::api::{self, Body, Call, CronOperation, LossyText, Operation, Recent, invalid};
use crate::job::payload::Format;
use crate::job::{Held, JobError, JobId, Name, NewJob, Queues};
use crate::net::reader::RequestReader;
use crate::protocol::{Arguments, Dialect, Verb};

/// A decoded request, and the dialect of its reply.
pub type Decoded<T> = (Dialect, Result<T, JobError>);

pub struct Enqueue {
    pub jobs: Vec<NewJob>,
    pub is_array: bool,
}

pub struct Take {
    pub queues: Queues,
    pub count: usize,
    /// `None` is no limit.
    pub wait: Option<Duration>,
}

/// A command in the form of its HTTP request.
pub struct OwnedCall {
    pub operation: Operation,
    query: String,
    body: Bytes,
}

impl OwnedCall {
    pub fn as_call(&self) -> Call<'_> {
        let Self { operation, query, body } = self;
        Call { operation, query, body, body_format: Format::Json, reply_format: Format::Json }
    }
}

/// Takes, counts and decodes the next requests that have `verb`, up to `count_max`.
pub fn decode_group<T>(
    reader: &mut RequestReader<'_>,
    verb: Verb,
    count_max: usize,
    mut read: impl FnMut(&mut Words<'_>) -> Result<T, JobError>,
) -> Vec<Decoded<T>> {
    let (resp_dialect, mut requests) = (reader.responder.session.borrow_state().dialect, Vec::new());
    // A malformed frame stays in the input, where the connection finds it next.
    _ = reader.input.take_while(|request| {
        let is_accepted = request.verb == verb && requests.len() < count_max;
        if is_accepted {
            let dialect = resp_dialect.for_framing(request.arguments.framing);
            requests.push((dialect, decode_arguments(request.arguments, &mut read)));
            reader.timing.commands.count_verb(verb);
        }
        is_accepted
    });
    requests
}

/// Reads all of `arguments` with `read`. A filter after a stray space must not be dropped, leaving a wider selection.
fn decode_arguments<'a, T>(
    arguments: Arguments<'a>,
    read: impl FnOnce(&mut Words<'a>) -> Result<T, JobError>,
) -> Result<T, JobError> {
    let mut words = Words(arguments);
    let command = read(&mut words)?;
    let Some(extra) = words.0.next() else { return Ok(command) };
    Err(invalid(format_args!(
        "too many arguments, starting at {:?}",
        String::from_utf8_lossy(&extra[..extra.len().min(64)])
    )))
}

pub fn enqueue(words: &mut Words<'_>, recent: &mut Recent) -> Result<Enqueue, JobError> {
    let body = Body::json(words.rest("a job, as JSON")?);
    let is_array = body.opens_with(b'[');
    let jobs = if is_array { api::decode_jobs(body)? } else { vec![api::decode_job(body, recent)?] };
    Ok(Enqueue { jobs, is_array })
}

pub fn take(words: &mut Words<'_>) -> Result<Take, JobError> {
    let queues = match words.text("the queues to take from, or *")? {
        "*" => Queues::All,
        names => Queues::Named(names.split(',').map(Name::new).collect::<Result<_, _>>()?),
    };
    let count = words.number("a count of 1 or more", 1)?.unwrap_or(1) as usize;
    let wait = words.number("a whole number of milliseconds", 0)?.map(Duration::from_millis);
    Ok(Take { queues, count, wait })
}

/// Leaves out any id that is malformed, as it could complete nothing.
pub fn ack(words: &mut Words<'_>) -> Result<Vec<Held>, JobError> {
    let mut held = Vec::new();
    loop {
        let (id, lease) = words.id_and_lease()?;
        // In `ack ID 7`, the lease would be ignored, and a stale delivery would complete the job.
        if !held.is_empty() && id.len() < JobId::LEN && api::parse_integer::<u64>(id).is_some() {
            return Err(invalid(format_args!("{id} is not a job's id; write a lease as ID:LEASE")));
        }
        held.extend(JobId::parse(id).map(|id| Held { id, lease }));
        if words.0.is_empty() {
            return Ok(held);
        }
    }
}

pub fn fail(words: &mut Words<'_>) -> Result<OwnedCall, JobError> {
    let mut call = words.report(|id| Operation::Fail { id })?;
    call.body = match words.rest("a reason, as text or JSON")? {
        json @ [b'{', ..] => Bytes::copy_from_slice(json),
        text => {
            let (LossyText(message), mut json) = (LossyText::from_bytes(text), Vec::new());
            api::encode(Format::Json, api::object(|report| report.field("message", &*message)), &mut json);
            json.into()
        }
    };
    Ok(call)
}

pub fn extend(words: &mut Words<'_>) -> Result<OwnedCall, JobError> {
    words.report(|id| Operation::Extend { id })
}

pub fn job(words: &mut Words<'_>) -> Result<OwnedCall, JobError> {
    use Operation::*;
    const ID: &str = "a job's id";
    let operation = match &*words.subcommand()? {
        "get" => {
            let (id, lease) = words.id_and_lease()?;
            GetJob { id: id.into(), lease: lease.map(|lease| lease.to_string()) }
        }
        "list" => ListJobs,
        "count" => CountJobs,
        "errors" => ListErrors { id: words.owned(ID)? },
        "error" => GetError { id: words.owned(ID)?, attempt: words.owned("an attempt's number")? },
        "patch" => PatchJob { id: words.owned(ID)? },
        "patch-all" => PatchJobs,
        "delete" => DeleteJob { id: words.owned(ID)? },
        "delete-all" => DeleteJobs,
        "retry" => RetryJob { id: words.owned(ID)? },
        "retry-all" => RetryJobs,
        "queues" => ListQueues,
        "stats" => QueueStats,
        "pause" => PauseQueue { queue: words.owned("a queue's name")? },
        "resume" => ResumeQueue { queue: words.owned("a queue's name")? },
        unknown => {
            const SUBCOMMANDS: &str = "get list count errors error patch patch-all delete delete-all retry retry-all queues stats pause resume";
            return Err(refuse_subcommand(unknown, SUBCOMMANDS));
        }
    };
    words.finish_call(operation)
}

pub fn cron(words: &mut Words<'_>) -> Result<OwnedCall, JobError> {
    use CronOperation::*;
    const GROUP: &str = "a group's name";
    const ENTRY: &str = "an entry's name";
    let operation = match &*words.subcommand()? {
        "list" => ListGroups,
        "delete-all" => DeleteGroups,
        "get" => GetGroup { group: words.owned(GROUP)? },
        "put" => PutGroup { group: words.owned(GROUP)? },
        "patch" => PatchGroup { group: words.owned(GROUP)? },
        "delete" => DeleteGroup { group: words.owned(GROUP)? },
        "add-entry" => AddEntry { group: words.owned(GROUP)? },
        "get-entry" => GetEntry { group: words.owned(GROUP)?, entry: words.owned(ENTRY)? },
        "put-entry" => PutEntry { group: words.owned(GROUP)?, entry: words.owned(ENTRY)? },
        "patch-entry" => PatchEntry { group: words.owned(GROUP)?, entry: words.owned(ENTRY)? },
        "delete-entry" => DeleteEntry { group: words.owned(GROUP)?, entry: words.owned(ENTRY)? },
        unknown => {
            const SUBCOMMANDS: &str =
                "list delete-all get put patch delete add-entry get-entry put-entry patch-entry delete-entry";
            return Err(refuse_subcommand(unknown, SUBCOMMANDS));
        }
    };
    words.finish_call(Operation::Cron(operation))
}

fn refuse_subcommand(unknown: &str, subcommands: &str) -> JobError {
    invalid(api::describe_unknown_name("subcommand", unknown, &subcommands.split(' ').collect::<Vec<_>>()))
}

/// The arguments that are left. Each reader is told what is `needed`, for its error.
pub struct Words<'a>(Arguments<'a>);

fn need(needed: &str) -> JobError {
    invalid(format_args!("need {needed}"))
}

impl<'a> Words<'a> {
    fn text(&mut self, needed: &str) -> Result<&'a str, JobError> {
        let text = self.0.next().and_then(|word| str::from_utf8(word).ok());
        text.filter(|text| !text.is_empty()).ok_or_else(|| need(needed))
    }

    fn owned(&mut self, needed: &str) -> Result<String, JobError> {
        self.text(needed).map(String::from)
    }

    fn rest(&mut self, needed: &str) -> Result<&'a [u8], JobError> {
        self.0.rest().ok_or_else(|| need(needed))
    }

    fn subcommand(&mut self) -> Result<String, JobError> {
        self.text("a subcommand").map(str::to_ascii_lowercase)
    }

    fn number(&mut self, needed: &str, least: u64) -> Result<Option<u64>, JobError> {
        if self.0.is_empty() {
            return Ok(None);
        }
        api::parse_integer(self.text(needed)?).filter(|number| *number >= least).map(Some).ok_or_else(|| need(needed))
    }

    fn id_and_lease(&mut self) -> Result<(&'a str, Option<u64>), JobError> {
        const NEEDED: &str = "a job's ID, or ID:LEASE";
        api::split_lease(self.text(NEEDED)?).ok_or_else(|| need(NEEDED))
    }

    /// Begins a worker's report on the job that is named next.
    fn report(&mut self, operation: fn(String) -> Operation) -> Result<OwnedCall, JobError> {
        let (id, lease) = self.id_and_lease()?;
        let query = lease.map(|lease| format!("lease={lease}")).unwrap_or_default();
        Ok(OwnedCall { operation: operation(id.into()), query, body: Bytes::new() })
    }

    /// Reads the query and the body, if the operation takes them. One that changes many jobs must spell out `*`.
    fn finish_call(&mut self, operation: Operation) -> Result<OwnedCall, JobError> {
        use Operation::*;
        let has_query = match operation {
            PatchJobs | DeleteJobs | RetryJobs => true,
            ListJobs | CountJobs | ListErrors { .. } => !self.0.is_empty(),
            _ => false,
        };
        const QUERY: &str = "a query, or * for every job";
        let query = if has_query { self.text(QUERY)? } else { "*" };
        if query.bytes().all(|byte| byte == b'&') {
            return Err(need(QUERY));
        }
        let query = if query == "*" { String::new() } else { query.into() };
        let body =
            if operation.reads_body() { Bytes::copy_from_slice(self.rest("a JSON body")?) } else { Bytes::new() };
        Ok(OwnedCall { operation, query, body })
    }
}
