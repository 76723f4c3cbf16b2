//! A map keyed by patterns, which can be asked for all that match a name.

use std::cmp::Reverse;

use hashbrown::HashMap;
use hashbrown::hash_map::Entry;

use super::Pattern;
use super::clue::{Anchor, Clue, Literal};
use super::cost::{CostBound, TOPIC_BYTES_MAX};
use super::literal_index::{Bucket, LiteralIndex};

/// Values by pattern. Each pattern is indexed by plain text that its matches must hold, so a search tries only the
/// patterns whose text is in the name, and those that have none, such as `*` or `\d+`.
pub struct PatternMap<V> {
    values: HashMap<Pattern, IndexedValue<V>>,
    index: Index,
}

struct IndexedValue<V> {
    value: V,
    /// Which of the pattern's clues it is indexed by.
    clue: Option<usize>,
}

/// The work that one search did.
#[derive(Default)]
pub(crate) struct SearchWork {
    pub candidate_count: usize,
    /// The candidates' estimated cost, scaled to the length of the topic.
    pub step_count: usize,
}

impl<V> Default for PatternMap<V> {
    fn default() -> Self {
        Self { values: HashMap::new(), index: Index::default() }
    }
}

impl<V> PatternMap<V> {
    /// The number of patterns.
    pub fn len(&self) -> usize {
        self.values.len()
    }

    /// Whether there are no patterns.
    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// The value of exactly this pattern.
    pub fn get(&self, pattern: &Pattern) -> Option<&V> {
        self.values.get(pattern).map(|indexed| &indexed.value)
    }

    /// The value of exactly this pattern, to change.
    pub fn get_mut(&mut self, pattern: &Pattern) -> Option<&mut V> {
        self.values.get_mut(pattern).map(|indexed| &mut indexed.value)
    }

    /// The value of this pattern, which `make` supplies if the pattern is new.
    pub fn get_or_insert_with(&mut self, pattern: Pattern, make: impl FnOnce() -> V) -> &mut V {
        let indexed = match self.values.entry(pattern) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let indexed = IndexedValue { value: make(), clue: self.index.insert(entry.key()) };
                entry.insert(indexed)
            }
        };
        &mut indexed.value
    }

    /// Whether inserting `pattern` would keep the matcher steps of every search within `cost_max`.
    #[cfg(any(feature = "server", test))]
    pub(crate) fn has_capacity_for(&mut self, pattern: &Pattern, cost_max: usize) -> bool {
        if self.values.contains_key(pattern) {
            return true;
        }
        let old_bound = self.index.get_cost_bound();
        let clue = self.index.insert(pattern);
        let new_bound = self.index.get_cost_bound();
        self.index.remove(pattern, clue);
        new_bound <= cost_max.max(old_bound)
    }

    /// Takes the pattern out, and returns its value.
    pub fn remove(&mut self, pattern: &Pattern) -> Option<V> {
        let indexed = self.values.remove(pattern)?;
        self.values.shrink_to(self.values.len() * 4);
        self.index.remove(pattern, indexed.clue);
        Some(indexed.value)
    }

    /// Every pattern with its value, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = (&Pattern, &V)> {
        self.values.iter().map(|(pattern, indexed)| (pattern, &indexed.value))
    }

    /// Calls `visit` once for each pattern that matches `topic`, in no particular order. Returns how many it had to try.
    pub fn for_each_match<'map>(&'map self, topic: &str, visit: impl FnMut(&'map Pattern, &'map V)) -> usize {
        self.search_topic(topic, visit).candidate_count
    }

    pub(crate) fn search_topic<'map>(
        &'map self,
        topic: &str,
        mut visit: impl FnMut(&'map Pattern, &'map V),
    ) -> SearchWork {
        let (name, mut work) = (topic.as_bytes(), SearchWork::default());
        if self.is_empty() {
            return work;
        }
        self.index.for_each_candidate(name, |anchor, text, bucket| {
            work.candidate_count += bucket.patterns.len();
            work.step_count += bucket.cost.saturating_mul(name.len()) / TOPIC_BYTES_MAX;
            for candidate in bucket.patterns.iter().filter(|candidate| candidate.matches(topic)) {
                let (pattern, indexed) = self.values.get_key_value(candidate).expect("an indexed pattern has a value");
                // A pattern indexed by several literals is visited only for the first that the name holds.
                let is_first = match indexed.clue.map(|clue| pattern.clues()[clue].literals()) {
                    None | Some([_]) => true,
                    Some(literals) => (literals.iter().find(|literal| literal.is_in(name)))
                        .is_some_and(|first| first.anchor == anchor && *first.text == *text),
                };
                if is_first {
                    visit(pattern, &indexed.value);
                }
            }
        });
        work
    }
}

#[derive(Default)]
struct Index {
    at_start: LiteralIndex<false>,
    at_end: LiteralIndex<true>,
    anywhere: LiteralIndex<false>,
    unindexed: Bucket,
    /// Covers every bucket except `unindexed`.
    cost_bound: CostBound,
}

impl Index {
    /// Indexes `pattern` by the clue with the smallest buckets, so that patterns like `orders.*.17` are keyed by suffix.
    fn insert(&mut self, pattern: &Pattern) -> Option<usize> {
        let count_patterns = |literal| self.get_bucket(literal).map_or(0, |bucket| bucket.patterns.len());
        let get_max_bucket_size = |clue| Clue::literals(clue).iter().map(count_patterns).max();
        let best = pattern
            .clues()
            .iter()
            .enumerate()
            .min_by_key(|(_, clue)| (get_max_bucket_size(*clue), Reverse(clue.strength())));
        let Some((chosen, clue)) = best else {
            self.unindexed.insert(pattern.clone());
            return None;
        };
        for literal @ Literal { anchor, text } in clue.literals() {
            let old_cost = self.get_bucket(literal).map_or(0, |bucket| bucket.cost);
            self.cost_bound.update_bucket(literal, old_cost, old_cost + pattern.estimate_cost());
            match anchor {
                Anchor::Start => self.at_start.insert(text, pattern.clone()),
                Anchor::End => self.at_end.insert(text, pattern.clone()),
                Anchor::Anywhere => self.anywhere.insert(text, pattern.clone()),
            }
        }
        Some(chosen)
    }

    fn remove(&mut self, pattern: &Pattern, clue: Option<usize>) {
        let Some(clue) = clue else { return self.unindexed.remove(pattern) };
        for literal @ Literal { anchor, text } in pattern.clues()[clue].literals() {
            let old_cost = self.get_bucket(literal).map_or(0, |bucket| bucket.cost);
            self.cost_bound.update_bucket(literal, old_cost, old_cost - pattern.estimate_cost());
            match anchor {
                Anchor::Start => self.at_start.remove(text, pattern),
                Anchor::End => self.at_end.remove(text, pattern),
                Anchor::Anywhere => self.anywhere.remove(text, pattern),
            }
        }
    }

    #[cfg(any(feature = "server", test))]
    fn get_cost_bound(&self) -> usize {
        self.unindexed.cost + self.cost_bound.total
    }

    fn get_bucket(&self, Literal { anchor, text }: &Literal) -> Option<&Bucket> {
        match anchor {
            Anchor::Start => self.at_start.get_bucket(text),
            Anchor::End => self.at_end.get_bucket(text),
            Anchor::Anywhere => self.anywhere.get_bucket(text),
        }
    }

    /// Calls `found` once for each literal in `name`, with the patterns indexed by it.
    fn for_each_candidate(&self, name: &[u8], mut found: impl FnMut(Anchor, &[u8], &Bucket)) {
        if !self.unindexed.patterns.is_empty() {
            found(Anchor::Anywhere, &[], &self.unindexed);
        }
        self.at_start.find(name, |text, bucket| found(Anchor::Start, text, bucket));
        self.at_end.find(name, |text, bucket| found(Anchor::End, text, bucket));
        if self.anywhere.is_empty() {
            return;
        }
        for offset in 0..name.len() {
            self.anywhere.find(&name[offset..], |text, bucket| {
                if memchr::memmem::find(name, text) == Some(offset) {
                    found(Anchor::Anywhere, text, bucket);
                }
            });
        }
    }
}
