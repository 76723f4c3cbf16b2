//! From a method and a path to what is being asked for.

use std::borrow::Cow;

use hyper::Method;
use percent_encoding::percent_decode_str;

use super::dashboard::Asset;
use crate::api::{CronOperation, Operation};
use crate::metrics::TopKSubject;

/// Everything that the HTTP port serves.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Route {
    /// A request and its reply, shared with the text verbs.
    Api(Operation),
    Take,
    Reset,
    Health,
    Ready,
    Version,
    Metrics,
    /// A file of the dashboard.
    Asset(Asset),
    /// The dashboard's running totals.
    Overview,
    /// One of the dashboard's tables.
    Listing(TopKSubject),
}

#[derive(Debug, PartialEq, Eq)]
pub enum NoRoute {
    UnknownPath,
    /// The path takes only these methods.
    WrongMethod(Vec<&'static str>),
}

const METHODS: [&str; 7] = ["GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE"];

impl Route {
    pub fn parse(method: &Method, path: &str) -> Result<Self, NoRoute> {
        let decoded: Result<Vec<Cow<'_, str>>, _> =
            path.split('/').skip(1).map(|segment| percent_decode_str(segment).decode_utf8()).collect();
        let decoded = decoded.map_err(|_| NoRoute::UnknownPath)?;
        let segments: Vec<&str> = decoded.iter().map(|segment| &**segment).collect();
        Self::find(method.as_str(), &segments).ok_or_else(|| {
            let allowed: Vec<_> =
                METHODS.into_iter().filter(|method| Self::find(method, &segments).is_some()).collect();
            if allowed.is_empty() { NoRoute::UnknownPath } else { NoRoute::WrongMethod(allowed) }
        })
    }

    fn find(method: &str, segments: &[&str]) -> Option<Self> {
        match (method, segments) {
            ("HEAD", _) => Self::find("GET", segments).filter(|route| *route != Self::Take),
            ("GET", ["jobs", "take"]) => Some(Self::Take),
            ("POST", ["reset"]) => Some(Self::Reset),
            // HAProxy's check uses `OPTIONS` and `/` by default.
            ("GET" | "OPTIONS", ["health"]) | ("OPTIONS", [""]) => Some(Self::Health),
            ("GET" | "OPTIONS", ["ready"]) => Some(Self::Ready),
            ("GET", ["version"]) => Some(Self::Version),
            ("GET", ["metrics"]) => Some(Self::Metrics),
            ("GET", [""]) => Some(Self::Asset(Asset::PAGE)),
            ("GET", ["dashboard", name]) => Asset::named(name).map(Self::Asset),
            ("GET", ["overview"]) => Some(Self::Overview),
            ("GET", ["overview", "queues"]) => Some(Self::Listing(TopKSubject::Queues)),
            ("GET", ["overview", "topics"]) => Some(Self::Listing(TopKSubject::Topics)),
            ("GET", ["overview", "job-queues"]) => Some(Self::Listing(TopKSubject::JobQueues)),
            _ if segments.contains(&"") => None,
            (_, ["jobs", rest @ ..]) => jobs(method, rest).map(Self::Api),
            (_, ["queues", rest @ ..]) => queues(method, rest).map(Self::Api),
            (_, ["crons", rest @ ..]) => crons(method, rest).map(|operation| Self::Api(Operation::Cron(operation))),
            _ => None,
        }
    }
}

fn jobs(method: &str, segments: &[&str]) -> Option<Operation> {
    Some(match (method, segments) {
        ("POST", []) => Operation::Enqueue,
        ("GET", []) => Operation::ListJobs,
        ("PATCH", []) => Operation::PatchJobs,
        ("DELETE", []) => Operation::DeleteJobs,
        ("POST", ["bulk"]) => Operation::EnqueueBulk,
        ("POST", ["success"]) => Operation::AckBulk,
        ("POST", ["retry"]) => Operation::RetryJobs,
        ("GET", ["count"]) => Operation::CountJobs,
        (_, ["take" | "bulk" | "success" | "retry" | "count" | "budgets"]) => return None,
        ("GET", &[id]) => Operation::GetJob { id: id.into(), lease: None },
        ("GET", &[id, "leases", lease]) => Operation::GetJob { id: id.into(), lease: Some(lease.into()) },
        ("PATCH", &[id]) => Operation::PatchJob { id: id.into() },
        ("DELETE", &[id]) => Operation::DeleteJob { id: id.into() },
        ("POST", &[id, "success"]) => Operation::Ack { id: id.into() },
        ("POST", &[id, "failure"]) => Operation::Fail { id: id.into() },
        ("POST", &[id, "extend"]) => Operation::Extend { id: id.into() },
        ("POST", &[id, "retry"]) => Operation::RetryJob { id: id.into() },
        ("GET", &[id, "errors"]) => Operation::ListErrors { id: id.into() },
        ("GET", &[id, "errors", attempt]) => Operation::GetError { id: id.into(), attempt: attempt.into() },
        _ => return None,
    })
}

fn queues(method: &str, segments: &[&str]) -> Option<Operation> {
    Some(match (method, segments) {
        ("GET", []) => Operation::ListQueues,
        ("GET", ["stats"]) => Operation::QueueStats,
        ("POST", &[queue, "pause"]) => Operation::PauseQueue { queue: queue.into() },
        ("POST", &[queue, "resume"]) => Operation::ResumeQueue { queue: queue.into() },
        _ => return None,
    })
}

fn crons(method: &str, segments: &[&str]) -> Option<CronOperation> {
    use CronOperation::*;
    Some(match (method, segments) {
        ("GET", []) => ListGroups,
        ("DELETE", []) => DeleteGroups,
        ("GET", &[group]) => GetGroup { group: group.into() },
        ("PUT", &[group]) => PutGroup { group: group.into() },
        ("PATCH", &[group]) => PatchGroup { group: group.into() },
        ("DELETE", &[group]) => DeleteGroup { group: group.into() },
        ("POST", &[group, "entries"]) => AddEntry { group: group.into() },
        ("GET", &[group, "entries", entry]) => GetEntry { group: group.into(), entry: entry.into() },
        ("PUT", &[group, "entries", entry]) => PutEntry { group: group.into(), entry: entry.into() },
        ("PATCH", &[group, "entries", entry]) => PatchEntry { group: group.into(), entry: entry.into() },
        ("DELETE", &[group, "entries", entry]) => DeleteEntry { group: group.into(), entry: entry.into() },
        _ => return None,
    })
}
