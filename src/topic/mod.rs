//! Who listens to what, as synchronous state.
//!
//! A core knows the subscribers of the topics that it owns, and every pattern and binding in the server.

use std::hash::Hash;

use hashbrown::HashSet;

use crate::name::{Name, NameTable};
use crate::pattern::{CANDIDATE_COST, Pattern, PatternMap};

/// The most matcher steps that any one topic can cost a [`PatternSets`].
const SEARCH_COST_MAX: usize = 1 << 23;

/// What a subscription asks for.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Interest {
    Topic(Name),
    Pattern(Pattern),
}

impl Interest {
    pub fn text(&self) -> &str {
        match self {
            Interest::Topic(name) => name.as_str(),
            Interest::Pattern(pattern) => pattern.source(),
        }
    }
}

pub struct Topics<S> {
    exact: NameTable<HashSet<S>>,
    by_pattern: PatternSets<S>,
}

impl<S> Default for Topics<S> {
    fn default() -> Self {
        Topics { exact: NameTable::default(), by_pattern: PatternSets::default() }
    }
}

impl<S: Eq + Hash> Topics<S> {
    /// The topics that have subscribers by name.
    pub fn table(&self) -> &NameTable<HashSet<S>> {
        &self.exact
    }

    /// Counts the subscriptions to `topic` by name.
    pub fn count_subscribers(&self, topic: &Name) -> usize {
        self.exact.find(topic.as_bytes()).map_or(0, |row| self.exact[row].len())
    }

    /// The subscribers to `topic` by name.
    pub fn iter_subscribers(&self, topic: &[u8]) -> impl Iterator<Item = &S> {
        self.exact.find(topic).into_iter().flat_map(|row| &self.exact[row])
    }

    /// Counts the distinct patterns that have subscribers.
    pub fn count_patterns(&self) -> usize {
        self.by_pattern.0.len()
    }

    pub fn has_capacity_for(&mut self, pattern: &Pattern) -> bool {
        self.by_pattern.has_capacity_for(pattern)
    }

    pub fn subscribe(&mut self, interest: Interest, subscriber: S) {
        match interest {
            Interest::Topic(name) => {
                let row = self.exact.find(name.as_bytes()).unwrap_or_else(|| self.exact.insert(name, HashSet::new()));
                self.exact[row].insert(subscriber);
            }
            Interest::Pattern(pattern) => self.by_pattern.insert(pattern, subscriber),
        }
    }

    pub fn unsubscribe(&mut self, interest: &Interest, subscriber: &S) {
        match interest {
            Interest::Topic(name) => {
                if let Some(row) = self.exact.find(name.as_bytes())
                    && self.exact[row].remove(subscriber)
                    && self.exact[row].is_empty()
                {
                    self.exact.remove(row);
                }
            }
            Interest::Pattern(pattern) => self.by_pattern.remove(pattern, subscriber),
        }
    }

    /// Visits each subscription that hears `topic`, with its pattern if it has one. Returns the cost of the
    /// search, as [`PatternSets::for_each_match`] does.
    pub fn for_each_listener(&self, topic: &str, mut visit: impl FnMut(&S, Option<&Pattern>)) -> usize {
        self.iter_subscribers(topic.as_bytes()).for_each(|subscriber| visit(subscriber, None));
        self.by_pattern.for_each_match(topic, |pattern, subscriber| visit(subscriber, Some(pattern)))
    }
}

/// A set of things for each pattern: subscribers, or bound queues.
pub struct PatternSets<T>(PatternMap<HashSet<T>>);

impl<T> Default for PatternSets<T> {
    fn default() -> Self {
        PatternSets(PatternMap::default())
    }
}

impl<T: Eq + Hash> PatternSets<T> {
    /// Whether inserting `pattern` would keep every search within [`SEARCH_COST_MAX`]. [`PatternSets::insert`] does not
    /// check it, because recovery must load every stored binding.
    pub fn has_capacity_for(&mut self, pattern: &Pattern) -> bool {
        self.0.has_capacity_for(pattern, SEARCH_COST_MAX)
    }

    pub fn insert(&mut self, pattern: Pattern, member: T) {
        self.0.get_or_insert_with(pattern, HashSet::new).insert(member);
    }

    pub fn remove(&mut self, pattern: &Pattern, member: &T) {
        if self.0.get_mut(pattern).is_some_and(|set| set.remove(member) && set.is_empty()) {
            self.0.remove(pattern);
        }
    }

    /// Returns the cost of the search, in units of one test of a trivial pattern.
    pub fn for_each_match(&self, topic: &str, mut visit: impl FnMut(&Pattern, &T)) -> usize {
        let work = self.0.search_topic(topic, |pattern, set| set.iter().for_each(|member| visit(pattern, member)));
        work.candidate_count.max(work.step_count / CANDIDATE_COST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn search_cost_reflects_the_size_of_a_pattern_and_the_length_of_the_topic() {
        let mut sets = PatternSets::default();
        sets.insert(Pattern::regex(r"\w+\d{200}").unwrap(), ());
        let [short_cost, long_cost] = [10, 250].map(|length| sets.for_each_match(&"a".repeat(length), |_, ()| {}));
        assert!(short_cost > 10 && long_cost > 20 * short_cost, "{short_cost}, {long_cost}");
    }

    #[test]
    fn a_subscriber_hears_once_for_each_subscription_that_matches() {
        let mut topics = Topics::default();
        let exact = Interest::Topic(Name::new(b"a.b").unwrap());
        let glob = Interest::Pattern(Pattern::glob("a.*").unwrap());
        for interest in [&exact, &exact, &glob, &Interest::Pattern(Pattern::regex("^b").unwrap())] {
            topics.subscribe(interest.clone(), 7);
        }
        let heard = |topics: &Topics<u8>| {
            let mut count = 0;
            topics.for_each_listener("a.b", |_, _| count += 1);
            count
        };
        assert_eq!(heard(&topics), 2);
        topics.unsubscribe(&exact, &7);
        assert_eq!((heard(&topics), topics.table().len()), (1, 0));
        topics.unsubscribe(&glob, &7);
        assert_eq!(heard(&topics), 0);
    }
}
