//! A connection's subscriptions, and the commands that change them.
//!
//! A change is one step of the total order, and is answered after a barrier on every shard. The barrier's responses follow
//! those shards' deliveries, so none arrives after the reply to `unsub`. They are held during a `sub`, until its reply.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;

use hashbrown::HashMap;

use super::reader::RequestReader;
use super::responder::Responder;
use crate::memory::MemoryReservation;
use crate::name::Name;
use crate::pattern::Pattern;
use crate::protocol::{Dialect, Framing, OwnedRequest, Refusal, Reply, Verb, put_bulk, put_header};
use crate::service::topic::{Subscriber, SubscriptionChange};
use crate::service::try_increment;
use crate::topic::Interest;

/// How many requests share one barrier.
const REQUESTS_PER_BATCH_MAX: usize = 64;
/// How many names are processed in one event loop iteration.
const NAMES_PER_ITERATION: usize = 256;
/// About what a shard spends on a subscription, beside its text.
const BYTES_PER_SHARD: usize = 256;

/// Each with the framing of the request that made it.
#[derive(Default)]
pub struct Subscriptions(HashMap<Interest, (Framing, MemoryReservation)>);

#[derive(Clone, Copy, PartialEq)]
enum InterestKind {
    Topic,
    Glob,
    Regex,
}

/// What a verb does to subscriptions.
#[derive(Clone, Copy)]
pub struct SubscriptionVerb {
    kind: InterestKind,
    is_subscribing: bool,
}

impl SubscriptionVerb {
    pub fn from_verb(verb: Verb) -> Option<Self> {
        let (kind, is_subscribing) = match verb {
            Verb::Sub | Verb::Subscribe => (InterestKind::Topic, true),
            Verb::Psub | Verb::Psubscribe => (InterestKind::Glob, true),
            Verb::Rsub => (InterestKind::Regex, true),
            Verb::Unsub | Verb::Unsubscribe => (InterestKind::Topic, false),
            Verb::Punsub | Verb::Punsubscribe => (InterestKind::Glob, false),
            Verb::Runsub => (InterestKind::Regex, false),
            _ => return None,
        };
        Some(Self { kind, is_subscribing })
    }
}

impl InterestKind {
    fn from_interest(interest: &Interest) -> Self {
        match interest {
            Interest::Topic(_) => Self::Topic,
            Interest::Pattern(pattern) if pattern.is_regex() => Self::Regex,
            Interest::Pattern(_) => Self::Glob,
        }
    }

    fn parse_interest(self, text: &[u8]) -> Result<Interest, Refusal> {
        Ok(match self {
            Self::Topic => Interest::Topic(Name::new_topic(text)?),
            Self::Glob => Interest::Pattern(parse_glob(text)?),
            Self::Regex => Interest::Pattern(Pattern::regex(check_pattern_text(text)?).map_err(create_refusal)?),
        })
    }
}

pub fn parse_glob(text: &[u8]) -> Result<Pattern, Refusal> {
    Pattern::glob(check_pattern_text(text)?).map_err(create_refusal)
}

/// A pattern is shown in listings, where a line break would forge an item.
fn check_pattern_text(bytes: &[u8]) -> Result<&str, Refusal> {
    let text = str::from_utf8(bytes).ok().filter(|text| !text.is_empty() && !text.contains(char::is_control));
    text.ok_or_else(|| create_refusal("invalid pattern: use UTF-8 without control characters"))
}

fn create_refusal(cause: impl ToString) -> Refusal {
    Refusal::Invalid(cause.to_string())
}

/// Changes that have been sent, and the replies that wait for them to take effect.
struct ChangeBatch<'a> {
    responder: Responder<'a>,
    has_unconfirmed_changes: bool,
    name_count: usize,
    replies: Vec<u8>,
}

impl<'a> ChangeBatch<'a> {
    fn new(responder: Responder<'a>) -> Self {
        Self { responder, has_unconfirmed_changes: false, name_count: 0, replies: Vec::new() }
    }

    fn send_change(&mut self, interest: &Interest, framing: Framing, is_subscribed: bool) {
        let Responder { core, session, .. } = self.responder;
        let subscriber = Subscriber { session: session.id, framing };
        let change = SubscriptionChange { interest: interest.clone(), subscriber, is_subscribed };
        self.has_unconfirmed_changes = true;
        core.with_topics(|topics, context| topics.change_subscription(context, change));
    }

    /// Keeps a request with very many names from blocking the event loop, or flooding other shards.
    async fn count_name(&mut self) {
        self.name_count += 1;
        if self.name_count.is_multiple_of(NAMES_PER_ITERATION) {
            self.wait_until_applied().await;
            self.responder.core.yield_now().await;
        }
    }

    async fn wait_until_applied(&mut self) {
        if std::mem::take(&mut self.has_unconfirmed_changes) {
            self.responder.core.await_barrier(self.responder.core.get_id()).await;
        }
    }
}

impl Subscriptions {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub async fn write_listing(&self, responder: Responder<'_>, framing: Framing) {
        // The index keeps a topic and a pattern with the same text distinct.
        let mut sorted = BTreeSet::new();
        for (index, interest) in self.0.keys().enumerate() {
            sorted.insert((interest.text(), index));
            responder.yield_periodically(index).await;
        }
        responder.write_list(sorted.into_iter().map(|(text, _)| text), framing).await;
    }

    /// Runs `first`, and the requests after it that change subscriptions in the same direction.
    pub async fn run_changes(&mut self, reader: &mut RequestReader<'_>, first: OwnedRequest) {
        let get_direction = |verb| SubscriptionVerb::from_verb(verb).map(|verb| verb.is_subscribing);
        let (direction, responder) = (get_direction(first.verb), reader.responder);
        if direction == Some(true) {
            responder.session.borrow_state().hold_deliveries();
        }
        let following = std::iter::from_fn(|| {
            reader.take_request_if(|it| get_direction(it.verb) == direction && it.check_surplus_arguments().is_ok())
        });
        let mut batch = ChangeBatch::new(responder);
        for request in std::iter::once(first).chain(following).take(REQUESTS_PER_BATCH_MAX) {
            if let Err(refusal) = self.apply_request(&request, &mut batch).await {
                responder.core.with_stats(|stats| stats.count_refusal(&refusal));
                Reply::Error(&refusal).encode(Dialect::Line, &mut batch.replies);
            }
        }
        batch.wait_until_applied().await;
        responder.core.yield_now().await;
        responder.write_bytes(&mut batch.replies);
        responder.session.borrow_state().release_deliveries();
    }

    pub async fn unsubscribe_from_all(&mut self, responder: Responder<'_>) {
        let mut batch = ChangeBatch::new(responder);
        for interest in self.0.keys().cloned().collect::<Vec<_>>() {
            self.remove_interest(&interest, &mut batch);
            batch.count_name().await;
        }
        batch.wait_until_applied().await;
    }

    async fn apply_request(&mut self, request: &OwnedRequest, batch: &mut ChangeBatch<'_>) -> Result<(), Refusal> {
        let SubscriptionVerb { kind, is_subscribing } =
            SubscriptionVerb::from_verb(request.verb).expect("the verb changes subscriptions");
        let (is_redis, mut arguments) = (request.verb.is_for_redis_clients(), request.arguments());
        let texts: Vec<_> = match kind {
            _ if is_redis => arguments.collect(),
            InterestKind::Regex => arguments.rest().into_iter().collect(),
            _ => arguments.take(1).collect(),
        };
        let mut interests = Vec::new();
        for text in &texts {
            interests.push(kind.parse_interest(text)?);
            batch.count_name().await;
        }
        if texts.is_empty() && is_subscribing {
            return Err(Refusal::Need(if kind == InterestKind::Topic { "topic name" } else { "pattern" }));
        } else if texts.is_empty() {
            let is_selected = |it: &&Interest| request.verb == Verb::Unsub || InterestKind::from_interest(it) == kind;
            interests.extend(self.0.keys().filter(is_selected).cloned());
        }

        for interest in &interests {
            match is_subscribing {
                true => self.add_interest(interest, request.framing, batch)?,
                false => self.remove_interest(interest, batch),
            }
            if is_redis {
                self.encode_confirmation(request.verb, Some(interest), batch);
            }
            batch.count_name().await;
        }
        if !is_redis {
            Reply::Ok.encode(Dialect::Line, &mut batch.replies);
        } else if interests.is_empty() {
            self.encode_confirmation(request.verb, None, batch);
        }
        Ok(())
    }

    fn add_interest(
        &mut self,
        interest: &Interest,
        framing: Framing,
        batch: &mut ChangeBatch<'_>,
    ) -> Result<(), Refusal> {
        if self.0.contains_key(interest) {
            return Ok(());
        }
        let reservation = batch.responder.core.with_topics(|topics, context| {
            let bytes = match interest {
                Interest::Topic(name) => BYTES_PER_SHARD + name.as_bytes().len(),
                Interest::Pattern(pattern) => BYTES_PER_SHARD * context.layout.core_count() + pattern.heap_bytes(),
            };
            if !context.memory.has_room(bytes) {
                return Err(Refusal::OutOfMemory);
            }
            topics.check_search_cost(interest)?;
            let is_pattern = matches!(interest, Interest::Pattern(_));
            if is_pattern && !try_increment(&context.shared.pattern_count, context.config.limits.max_patterns) {
                return Err(Refusal::TooManyPatterns);
            }
            Ok(MemoryReservation::new(&context.memory, bytes))
        })?;
        self.0.insert(interest.clone(), (framing, reservation));
        batch.send_change(interest, framing, true);
        Ok(())
    }

    fn remove_interest(&mut self, interest: &Interest, batch: &mut ChangeBatch<'_>) {
        let Some((framing, _reservation)) = self.0.remove(interest) else { return };
        if matches!(interest, Interest::Pattern(_)) {
            batch.responder.core.get_shared().pattern_count.fetch_sub(1, Ordering::Relaxed);
        }
        batch.send_change(interest, framing, false);
    }

    /// Encodes the push message with which Redis confirms each name.
    fn encode_confirmation(&self, verb: Verb, interest: Option<&Interest>, batch: &mut ChangeBatch<'_>) {
        let (dialect, out) = (batch.responder.get_dialect(Framing::Resp), &mut batch.replies);
        put_header(out, dialect.push_marker(), 3);
        put_bulk(out, verb.name().as_bytes());
        interest.map_or(Reply::Empty, |interest| Reply::Body(interest.text().as_bytes())).encode(dialect, out);
        Reply::Count(self.0.len() as u64).encode(dialect, out);
    }
}
