//! Finds which of very many literals begin (or end) a text, with a few table look-ups and no rebuilding on change.
//!
//! Three steps narrow the search. The text's outermost byte says which widths of *gram* to try: a gram is a literal's
//! outermost bytes, four at most. A known gram says which lengths of literal to try. Each length is one look-up.

use hashbrown::{HashMap, HashSet};

use super::Pattern;

const GRAM_BYTES_MAX: usize = 4;

/// The patterns that are indexed by one literal, or by none.
#[derive(Default)]
pub struct Bucket {
    pub patterns: HashSet<Pattern>,
    /// The sum of their estimated costs.
    pub cost: usize,
}

impl Bucket {
    /// `pattern` must not be in the bucket.
    pub fn insert(&mut self, pattern: Pattern) {
        self.cost += pattern.estimate_cost();
        self.patterns.insert(pattern);
    }

    /// `pattern` must be in the bucket.
    pub fn remove(&mut self, pattern: &Pattern) {
        self.cost -= pattern.estimate_cost();
        self.patterns.remove(pattern);
        // Iteration time is proportional to capacity.
        self.patterns.shrink_to(self.patterns.len() * 4);
    }
}

/// Patterns indexed by literals, which are sought at the start of a text or, if `FROM_END`, at its end.
#[derive(Default)]
pub struct LiteralIndex<const FROM_END: bool> {
    /// For each outermost byte, the number of literals by the width of their gram. Empty until first used.
    widths: Vec<[u32; GRAM_BYTES_MAX]>,
    /// For each gram, the number of literals by their length.
    lengths: HashMap<u64, Vec<(usize, u32)>>,
    patterns: HashMap<Box<[u8]>, Bucket>,
}

impl<const FROM_END: bool> LiteralIndex<FROM_END> {
    pub fn is_empty(&self) -> bool {
        self.patterns.is_empty()
    }

    pub fn get_bucket(&self, literal: &[u8]) -> Option<&Bucket> {
        self.patterns.get(literal)
    }

    pub fn insert(&mut self, literal: &[u8], pattern: Pattern) {
        let bucket = self.patterns.entry(literal.into()).or_default();
        bucket.insert(pattern);
        if bucket.patterns.len() > 1 {
            return;
        }
        self.widths.resize(256, [0; GRAM_BYTES_MAX]);
        let gram = Self::gram(literal);
        self.widths[Self::outermost(gram)][gram.len() - 1] += 1;
        let lengths = self.lengths.entry(pack(gram)).or_default();
        match lengths.iter_mut().find(|(length, _)| *length == literal.len()) {
            Some((_, count)) => *count += 1,
            None => lengths.push((literal.len(), 1)),
        }
    }

    pub fn remove(&mut self, literal: &[u8], pattern: &Pattern) {
        let bucket = self.patterns.get_mut(literal).expect("the pattern is indexed by this literal");
        bucket.remove(pattern);
        if !bucket.patterns.is_empty() {
            return;
        }
        self.patterns.remove(literal);
        self.patterns.shrink_to(self.patterns.len() * 4);
        let gram = Self::gram(literal);
        self.widths[Self::outermost(gram)][gram.len() - 1] -= 1;
        let lengths = self.lengths.get_mut(&pack(gram)).expect("every literal is counted under its gram");
        lengths.retain_mut(|(length, count)| {
            *count -= u32::from(*length == literal.len());
            *count > 0
        });
        if lengths.is_empty() {
            self.lengths.remove(&pack(gram));
            self.lengths.shrink_to(self.lengths.len() * 4);
        }
    }

    /// Calls `found` with each literal that stands at this index's edge of `text`.
    #[inline]
    pub fn find(&self, text: &[u8], found: impl FnMut(&[u8], &Bucket)) {
        if !text.is_empty()
            && let Some(widths) = self.widths.get(Self::outermost(text))
            && *widths != [0; GRAM_BYTES_MAX]
        {
            self.find_by_gram(text, widths, found);
        }
    }

    #[inline]
    fn find_by_gram(&self, text: &[u8], widths: &[u32; GRAM_BYTES_MAX], mut found: impl FnMut(&[u8], &Bucket)) {
        for width in 1..=GRAM_BYTES_MAX {
            if widths[width - 1] > 0
                && let Some(gram) = Self::edge(text, width)
                && let Some(lengths) = self.lengths.get(&pack(gram))
            {
                for literal in lengths.iter().filter_map(|&(length, _)| Self::edge(text, length)) {
                    if let Some(bucket) = self.patterns.get(literal) {
                        found(literal, bucket);
                    }
                }
            }
        }
    }

    fn edge(text: &[u8], length: usize) -> Option<&[u8]> {
        if FROM_END { text.get(text.len().checked_sub(length)?..) } else { text.get(..length) }
    }

    fn gram(literal: &[u8]) -> &[u8] {
        Self::edge(literal, GRAM_BYTES_MAX).unwrap_or(literal)
    }

    fn outermost(text: &[u8]) -> usize {
        usize::from(text[if FROM_END { text.len() - 1 } else { 0 }])
    }
}

/// A gram as one number. The leading 1 keeps grams of different widths apart.
#[inline]
fn pack(gram: &[u8]) -> u64 {
    gram.iter().fold(1, |packed, &byte| packed << 8 | u64::from(byte))
}
