//! An upper bound on the matcher steps that one search of a [`PatternMap`](super::PatternMap) can take.
//!
//! A search tests the patterns in the bucket of each literal that the topic contains. The buckets are partitioned into
//! groups in which at most one literal can occur at any one offset of a topic:
//!
//! - Prefixes are grouped by length, and so are suffixes. A topic selects one bucket of such a group.
//! - Unanchored literals are grouped into prefix-free sets. A topic selects one bucket of such a group for each offset.
//!
//! The bound is the sum, over the groups, of that many of the most expensive buckets.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Included, Unbounded};

use hashbrown::HashMap;

use super::clue::{Anchor, Literal};

/// Costs are stated for a topic of the greatest length that the server accepts.
pub const TOPIC_BYTES_MAX: usize = 255;
/// The fixed cost of testing one pattern, in matcher steps.
pub const CANDIDATE_COST: usize = 32;

#[derive(Default)]
pub struct CostBound {
    /// Keyed by the anchor and length of the buckets' literals.
    anchored_groups: HashMap<(Anchor, usize), BucketGroup>,
    /// A new literal joins the first set that it fits, so there are about as many as the longest chain of prefixes.
    unanchored_groups: Vec<(PrefixFreeSet, BucketGroup)>,
    pub total: usize,
}

impl CostBound {
    /// Records a change in the cost of the bucket of `literal`. A bucket that does not exist costs 0.
    pub fn update_bucket(&mut self, literal: &Literal, old_cost: usize, new_cost: usize) {
        if literal.text.len() > TOPIC_BYTES_MAX {
            return;
        }
        let (group, selected_count_max) = match literal.anchor {
            Anchor::Anywhere => (self.update_unanchored_group(&literal.text, old_cost, new_cost), TOPIC_BYTES_MAX),
            anchor => (self.anchored_groups.entry((anchor, literal.text.len())).or_default(), 1),
        };
        let old_bound = group.bound;
        group.replace_cost(old_cost, new_cost, selected_count_max);
        let new_bound = group.bound;
        self.total = self.total - old_bound + new_bound;
    }

    /// Returns the group of `text`, after adding `text` if `old_cost` is 0, or removing it if `new_cost` is 0.
    fn update_unanchored_group(&mut self, text: &[u8], old_cost: usize, new_cost: usize) -> &mut BucketGroup {
        let groups = &mut self.unanchored_groups;
        let is_target = |set: &PrefixFreeSet| if old_cost == 0 { set.can_insert(text) } else { set.0.contains(text) };
        let index = groups.iter().position(|(set, _)| is_target(set)).unwrap_or_else(|| {
            groups.push(Default::default());
            groups.len() - 1
        });
        let (set, group) = &mut groups[index];
        if old_cost == 0 {
            set.0.insert(text.into());
        } else if new_cost == 0 {
            set.0.remove(text);
        }
        group
    }
}

/// Literals of which none is a prefix of another.
#[derive(Default)]
struct PrefixFreeSet(BTreeSet<Box<[u8]>>);

impl PrefixFreeSet {
    /// In a prefix-free set, a prefix of `text` can only be its predecessor, and its extensions follow it directly.
    fn can_insert(&self, text: &[u8]) -> bool {
        let predecessor = self.0.range::<[u8], _>((Unbounded, Included(text))).next_back();
        let successor = self.0.range::<[u8], _>((Included(text), Unbounded)).next();
        predecessor.is_none_or(|other| !text.starts_with(other))
            && successor.is_none_or(|other| !other.starts_with(text))
    }
}

#[derive(Default)]
struct BucketGroup {
    bucket_count_by_cost: BTreeMap<usize, usize>,
    /// This group's term of [`CostBound::total`].
    bound: usize,
}

impl BucketGroup {
    /// Changes the cost of one bucket, and sets `bound` to the sum of the `selected_count_max` greatest costs.
    fn replace_cost(&mut self, old_cost: usize, new_cost: usize, selected_count_max: usize) {
        let bucket_counts = &mut self.bucket_count_by_cost;
        if let Some(count) = bucket_counts.get_mut(&old_cost) {
            *count -= 1;
            if *count == 0 {
                bucket_counts.remove(&old_cost);
            }
        }
        if new_cost > 0 {
            *bucket_counts.entry(new_cost).or_default() += 1;
        }
        let mut remaining = selected_count_max;
        let costs = bucket_counts.iter().rev().map_while(|(cost, &count)| {
            let taken = count.min(remaining);
            remaining -= taken;
            (taken > 0).then_some(cost * taken)
        });
        self.bound = costs.sum();
    }
}
