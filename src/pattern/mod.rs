//! Topic patterns, and an index that finds the few which match a name among very many.
//!
//! The server and the in-process broker both match with this code.

mod clue;
mod cost;
mod folding;
mod glob;
mod literal_index;
mod map;
mod regex;
#[cfg(test)]
mod tests;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use self::clue::Clue;
#[cfg(feature = "server")]
pub(crate) use self::cost::CANDIDATE_COST;
use self::glob::Glob;
pub use self::map::PatternMap;
use self::regex::Regex;

/// Bounds the time spent on parsing, which comes before the compiled size is known.
const SOURCE_BYTES_MAX: usize = 1024;

/// Why a pattern was refused. The message is one line.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PatternError {
    /// The text of the pattern is over 1,024 bytes.
    #[error("pattern is longer than {SOURCE_BYTES_MAX} bytes")]
    TooLong,
    /// The expression would compile to more than 128 KiB, or ignores case in several classes as wide as Unicode.
    #[error("regular expression is too large")]
    TooLarge,
    /// The expression is malformed.
    #[error("invalid regular expression: {0}")]
    Invalid(String),
}

/// A glob or a regular expression over topic names.
///
/// Clones share one compiled form, which threads match without locking. Matching takes time proportional to the
/// pattern's size times the name's length at worst. Patterns are equal when their kind and source are.
///
/// ```
/// use ringpost::Pattern;
///
/// assert!(Pattern::glob("orders.*")?.matches("orders.eu.paid"));
/// assert!(Pattern::regex(r"\.(paid|refunded)$")?.matches("orders.eu.paid"));
/// # Ok::<(), ringpost::PatternError>(())
/// ```
#[derive(Clone)]
pub struct Pattern(Arc<Compiled>);

struct Compiled {
    source: Box<str>,
    is_regex: bool,
    matcher: Matcher,
    clues: Box<[Clue]>,
}

enum Matcher {
    /// Also stands for an expression that is plain text, as it is smaller and quicker than an automaton.
    Glob(Glob),
    Regex(Box<Regex>),
}

impl Pattern {
    /// A Redis-style glob over the whole name: `*` is any run of characters, `?` any one, `[a-z]` and `[^a-z]` one in
    /// or outside a set, and `\` makes the next character plain.
    pub fn glob(source: &str) -> Result<Self, PatternError> {
        check_length(source)?;
        let glob = Glob::parse(source);
        Ok(Self::new(source, false, glob.clues(), Matcher::Glob(glob)))
    }

    /// A regular expression that may match anywhere in the name. As in Go, `\d`, `\s`, `\w` and `\b` are about ASCII;
    /// `\pL` is any letter.
    pub fn regex(source: &str) -> Result<Self, PatternError> {
        check_length(source)?;
        let expression = regex::parse(source)?;
        let matcher = match regex::as_glob(&expression) {
            Some(glob) => Matcher::Glob(glob),
            None => Matcher::Regex(Box::new(Regex::compile(&expression)?)),
        };
        Ok(Self::new(source, true, regex::clues(&expression), matcher))
    }

    fn new(source: &str, is_regex: bool, clues: Vec<Clue>, matcher: Matcher) -> Self {
        Self(Arc::new(Compiled { source: source.into(), is_regex, matcher, clues: clues.into() }))
    }

    /// The text that the pattern was made from.
    pub fn source(&self) -> &str {
        &self.0.source
    }

    /// Whether this is a regular expression rather than a glob.
    pub fn is_regex(&self) -> bool {
        self.0.is_regex
    }

    /// Whether `name` matches.
    pub fn matches(&self, name: &str) -> bool {
        match &self.0.matcher {
            Matcher::Glob(glob) => glob.matches(name),
            Matcher::Regex(regex) => regex.matches(name),
        }
    }

    /// Roughly the memory that this pattern and its clones share. Matching adds nothing to it.
    pub fn heap_bytes(&self) -> usize {
        let matcher = match &self.0.matcher {
            Matcher::Glob(glob) => glob.heap_bytes(),
            Matcher::Regex(regex) => regex.heap_bytes(),
        };
        size_of::<Compiled>() + self.source().len() + matcher + self.clues().iter().map(Clue::bytes).sum::<usize>()
    }

    /// An upper bound on the matcher steps that [`Pattern::matches`] takes for one topic.
    fn estimate_cost(&self) -> usize {
        cost::CANDIDATE_COST
            + match &self.0.matcher {
                Matcher::Glob(glob) => glob.estimate_cost(),
                Matcher::Regex(regex) => regex.cost,
            }
    }

    fn clues(&self) -> &[Clue] {
        &self.0.clues
    }
}

fn check_length(source: &str) -> Result<(), PatternError> {
    if source.len() > SOURCE_BYTES_MAX { Err(PatternError::TooLong) } else { Ok(()) }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || (self.is_regex() == other.is_regex() && self.source() == other.source())
    }
}

impl Eq for Pattern {}

impl Hash for Pattern {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.is_regex(), self.source()).hash(state);
    }
}

impl fmt::Debug for Pattern {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple(if self.is_regex() { "Regex" } else { "Glob" }).field(&self.source()).finish()
    }
}
