//! Query strings: filters, pages and their links, and the parameters of a take.

use std::borrow::Cow;
use std::fmt::Display;
use std::ops::RangeInclusive;

use super::codec::{Encode, TIMESTAMP_UNIT, Timestamp, object, parse_integer};
use super::{describe_unknown_name, invalid};
use crate::job::{Filter, JobError, JobId, Name, Order, Page, Paging, Queues, Status};

const PAGE_SIZE_DEFAULT: usize = 50;
const PAGE_SIZES: RangeInclusive<usize> = 1..=2000;
/// More than any route knows, so that what is cut off can only follow a parameter that is refused.
const PARAMETERS_MAX: usize = 32;

/// Checks the query of a route that has no parameters.
pub fn check_no_parameters(query: &str) -> Result<(), JobError> {
    Query::parse(query).finish()
}

pub(super) struct Query<'a> {
    unread: Vec<(Cow<'a, str>, Cow<'a, str>)>,
    /// The names that were looked up while a parameter was unread. If one stays unread, these are all of the route's.
    known_names: Vec<&'static str>,
}

impl<'a> Query<'a> {
    pub(super) fn parse(query: &'a str) -> Self {
        Self {
            unread: form_urlencoded::parse(query.as_bytes()).take(PARAMETERS_MAX).collect(),
            known_names: Vec::new(),
        }
    }

    /// Removes a parameter and reads its value. If `read` cannot, the error says that it must be `expected`.
    fn take<T>(
        &mut self,
        name: &'static str,
        expected: impl Display,
        read: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>, JobError> {
        if self.unread.iter().any(|(given, _)| given != name) {
            self.known_names.push(name);
        }
        let mut given = self.unread.extract_if(.., |(given, _)| given == name);
        match (given.next(), given.next()) {
            (None, _) => Ok(None),
            (Some(_), Some(_)) => Err(invalid(format_args!("{name} is given twice"))),
            (Some((_, value)), None) => {
                read(&value).map(Some).ok_or_else(|| invalid(format_args!("{name} must be {expected}, not {value:?}")))
            }
        }
    }

    /// Refuses what is left: a misspelt filter that was ignored would select too much.
    pub(super) fn finish(self) -> Result<(), JobError> {
        let Some((name, _)) = self.unread.first() else { return Ok(()) };
        Err(invalid(describe_unknown_name("query parameter", name, &self.known_names)))
    }

    /// Reads `lease`, and refuses anything else.
    pub(super) fn lease(mut self) -> Result<Option<u64>, JobError> {
        let lease = self.take("lease", "a whole number", parse_integer)?;
        self.finish().map(|()| lease)
    }

    /// Reads the filters, and refuses anything else.
    pub(super) fn only_filter(mut self) -> Result<Filter, JobError> {
        const NAMES: &str = "a list of names";
        const RANGE: &str = "a number or a range, such as 1..5";
        // No job has a name that is not valid, so such a name is no error: it matches nothing.
        let names = |names: &str| Some(list(names, |name| Some(Name::new(name)))?.into_iter().flatten().collect());
        let filter = Filter {
            ids: self.take("id", "a list of job ids", |ids| list(ids, JobId::parse))?,
            queues: self.take("queue", NAMES, names)?,
            kinds: self.take("type", NAMES, names)?,
            statuses: self.take("status", "a list of statuses", |statuses| list(statuses, Status::parse))?,
            priority: self.take("priority", RANGE, |text| parse_range(text, u16::MAX, parse_integer))?,
            ready_at: self.take(
                "ready_at",
                format_args!("a time or a range of times, in {TIMESTAMP_UNIT}"),
                |text| parse_range(text, u64::MAX, parse_timestamp),
            )?,
            attempts: self.take("attempts", RANGE, |text| parse_range(text, u32::MAX, parse_integer))?,
            program: self.take("filter", "a jq program", |text| (!text.trim().is_empty()).then(|| text.into()))?,
        };
        self.finish().map(|()| filter)
    }

    /// Reads `from`, `order` and `limit`. The parameters that are left are repeated in every link.
    pub(super) fn pages<C>(&mut self, cursor: fn(&str) -> Option<C>) -> Result<Pages<C>, JobError> {
        let from = self.take("from", "the place where a page ended", |from| Some((cursor(from)?, from.to_owned())))?;
        let (from, from_text) = from.unzip();
        let orders = [Order::Ascending, Order::Descending];
        let order = self.take("order", "asc or desc", |text| orders.into_iter().find(|order| name(*order) == text))?;
        let limit =
            self.take("limit", "from 1 to 2000", |text| parse_integer(text).filter(|n| PAGE_SIZES.contains(n)))?;
        Ok(Pages {
            paging: Paging { from, order: order.unwrap_or_default(), limit: limit.unwrap_or(PAGE_SIZE_DEFAULT) },
            from_text,
            filters: form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.unread).finish(),
        })
    }
}

/// A cursor need only sort among the ids, so the start of one will do. No id starts with a letter after `f`.
pub(super) fn job_cursor(text: &str) -> Option<JobId> {
    JobId::parse(&format!("{:0<width$.width$}", text.min("f"), width = JobId::LEN))
}

/// An empty list is refused: it is what a script sends when a variable is unset, and must not select everything.
fn list<T>(text: &str, read: impl Fn(&str) -> Option<T>) -> Option<Vec<T>> {
    text.split(',')
        .filter(|item| !item.is_empty())
        .map(read)
        .collect::<Option<Vec<T>>>()
        .filter(|list| !list.is_empty())
}

fn parse_range<T: Default + Ord>(text: &str, max: T, parse_bound: fn(&str) -> Option<T>) -> Option<RangeInclusive<T>> {
    let Some((low, high)) = text.split_once("..") else { return Some(parse_bound(text)?..=parse_bound(text)?) };
    let parse_or = |text: &str, default| if text.is_empty() { Some(default) } else { parse_bound(text) };
    Some(parse_or(low, T::default())?..=parse_or(high, max)?).filter(|range| !range.is_empty())
}

fn parse_timestamp(text: &str) -> Option<u64> {
    Timestamp::new(parse_integer(text)?).map(Timestamp::to_millis)
}

fn name(order: Order) -> &'static str {
    match order {
        Order::Ascending => "asc",
        Order::Descending => "desc",
    }
}

/// The page that was asked for, and what it takes to link to its neighbours.
pub(super) struct Pages<C> {
    pub(super) paging: Paging<C>,
    from_text: Option<String>,
    filters: String,
}

impl<C: Display> Pages<C> {
    pub(super) fn links<T>(&self, path: &str, page: &Page<T>, cursor: fn(&T) -> C) -> impl Encode + use<C, T> {
        let Paging { order, limit, .. } = self.paging;
        let link = |from: Option<&dyn Display>, order| {
            let from = from.map(|from| format!("from={from}&")).unwrap_or_default();
            let separator = if self.filters.is_empty() { "" } else { "&" };
            format!("{path}?{from}order={}&limit={limit}{separator}{}", name(order), self.filters)
        };
        let opposite = if order == Order::Ascending { Order::Descending } else { Order::Ascending };
        let this = link(self.from_text.as_ref().map(|from| from as _), order);
        let next = page.items.last().filter(|_| page.more).map(|last| link(Some(&cursor(last)), order));
        let first = page.items.first().filter(|_| self.from_text.is_some());
        let prev = first.map(|first| link(Some(&cursor(first)), opposite));
        object(move |links| links.field("self", &*this).field("next", next.as_deref()).field("prev", prev.as_deref()))
    }
}

/// What a take stream asks for.
pub struct TakeQuery {
    pub queues: Queues,
    /// 0 leaves it to the server.
    pub prefetch: usize,
}

impl TakeQuery {
    pub fn parse(query: &str) -> Result<Self, JobError> {
        let mut query = Query::parse(query);
        let parse_names = |names: &str| list(names, |name| Name::new(name).ok());
        let names = query.take("queue", "a list of valid names (omit it to take from every queue)", parse_names)?;
        let prefetch = query.take("prefetch", "a whole number", parse_integer)?;
        query.finish()?;
        Ok(Self { queues: names.map_or(Queues::All, Queues::Named), prefetch: prefetch.unwrap_or(1) })
    }
}
