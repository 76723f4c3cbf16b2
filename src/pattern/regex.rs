//! Regular expressions, compiled for little memory.
//!
//! A general-purpose engine keeps several automata for each expression, and a growing cache for each thread that uses
//! it. Names are short and patterns many, so we keep one automaton, and one scratch space a thread for all of them.

use std::cell::RefCell;

use regex_automata::nfa::thompson::backtrack::{BoundedBacktracker, Cache};
use regex_automata::nfa::thompson::{BuildError, NFA, State, WhichCaptures};
use regex_syntax::ast::{self, Ast, ClassSet, ClassSetItem};
use regex_syntax::hir::translate::Translator;
use regex_syntax::hir::{Hir, HirKind, Look};

use super::clue::{Anchor, Clue};
use super::cost::TOPIC_BYTES_MAX;
use super::glob::Glob;
use super::{PatternError, folding};

const COMPILED_BYTES_MAX: usize = 128 * 1024;
/// Parsing and compiling recurse, on whichever thread subscribes.
const NESTING_MAX: u32 = 50;

thread_local! {
    static SCRATCH: RefCell<Option<Cache>> = const { RefCell::new(None) };
}

/// Backtracks, but tries each state at each position only once, so its time is linear in the name.
pub struct Regex {
    backtracker: BoundedBacktracker,
    /// An upper bound on the matcher steps for one topic.
    pub cost: usize,
}

impl Regex {
    pub fn compile(expression: &Hir) -> Result<Self, PatternError> {
        let automaton = NFA::config().nfa_size_limit(Some(COMPILED_BYTES_MAX)).which_captures(WhichCaptures::None);
        // Only a ceiling: a search takes one bit for each state and byte of the name.
        let search = BoundedBacktracker::config().visited_capacity(usize::MAX / 16);
        let refusal = |error: BuildError| match error.size_limit() {
            Some(_) => PatternError::TooLarge,
            None => PatternError::Invalid(error.to_string()),
        };
        let nfa = NFA::compiler().configure(automaton).build_from_hir(expression).map_err(refusal)?;
        let cost = estimate_cost(&nfa, expression);
        let backtracker = BoundedBacktracker::builder().configure(search).build_from_nfa(nfa).map_err(refusal)?;
        Ok(Self { backtracker, cost })
    }

    pub fn matches(&self, name: &str) -> bool {
        SCRATCH.with_borrow_mut(|scratch| {
            let scratch = scratch.get_or_insert_with(|| self.backtracker.create_cache());
            scratch.reset(&self.backtracker);
            self.backtracker.try_is_match(scratch, name).expect("the search has no limit on length")
        })
    }

    pub fn heap_bytes(&self) -> usize {
        size_of::<Self>() + self.backtracker.get_nfa().memory_usage()
    }
}

/// The backtracker clears a bit set, and visits each state at most once for each byte offset. It scans a sparse state's
/// transitions.
fn estimate_cost(nfa: &NFA, expression: &Hir) -> usize {
    let estimate_state = |state: &State| match state {
        State::Sparse(sparse) => 1 + sparse.transitions.len() / 8,
        _ => 1,
    };
    let steps_per_offset = nfa.states().iter().map(estimate_state).sum::<usize>();
    nfa.states().len() + TOPIC_BYTES_MAX * steps_per_offset.saturating_sub(count_inactive_states(expression))
}

/// A lower bound on the states that are not visited at any given offset.
///
/// A literal has one state for each byte. Those visited at one offset are its first, and one for each partial match that
/// ends there. The longest partial match contains the others, and each of them starts with the literal's first byte.
fn count_inactive_states(expression: &Hir) -> usize {
    match expression.kind() {
        HirKind::Literal(literal) => literal.0.iter().filter(|&&byte| byte != literal.0[0]).count().saturating_sub(1),
        HirKind::Capture(group) => count_inactive_states(&group.sub),
        HirKind::Concat(parts) => parts.iter().map(count_inactive_states).sum(),
        _ => 0,
    }
}

pub fn parse(source: &str) -> Result<Hir, PatternError> {
    let mut parser = ast::parse::ParserBuilder::new().nest_limit(NESTING_MAX).build();
    let mut tree = parser.parse(source).map_err(|error| PatternError::Invalid(error.kind().to_string()))?;
    narrow_to_ascii(&mut tree);
    if folding::is_too_slow(source, &tree) {
        return Err(PatternError::TooLarge);
    }
    Translator::new().translate(source, &tree).map_err(|error| PatternError::Invalid(error.kind().to_string()))
}

/// Gives `\d`, `\s`, `\w` and `\b` the meaning that they have in Go. Over all of Unicode, one `\w` compiles to 17 KB.
fn narrow_to_ascii(tree: &mut Ast) {
    match tree {
        Ast::ClassPerl(class) => {
            let kind = ClassSet::Item(ascii_class(class, false));
            *tree = Ast::class_bracketed(ast::ClassBracketed { span: class.span, negated: class.negated, kind });
        }
        Ast::Assertion(assertion) => {
            let span = assertion.span;
            let items = [ast::FlagsItemKind::Negation, ast::FlagsItemKind::Flag(ast::Flag::Unicode)];
            let flags = ast::Flags { span, items: items.map(|kind| ast::FlagsItem { span, kind }).into() };
            *tree =
                Ast::group(ast::Group { span, kind: ast::GroupKind::NonCapturing(flags), ast: tree.clone().into() });
        }
        Ast::ClassBracketed(class) => narrow_set(&mut class.kind),
        Ast::Repetition(repetition) => narrow_to_ascii(&mut repetition.ast),
        Ast::Group(group) => narrow_to_ascii(&mut group.ast),
        Ast::Alternation(alternation) => alternation.asts.iter_mut().for_each(narrow_to_ascii),
        Ast::Concat(concat) => concat.asts.iter_mut().for_each(narrow_to_ascii),
        Ast::Empty(_) | Ast::Flags(_) | Ast::Literal(_) | Ast::Dot(_) | Ast::ClassUnicode(_) => {}
    }
}

fn narrow_set(set: &mut ClassSet) {
    match set {
        ClassSet::Item(item) => narrow_set_item(item),
        ClassSet::BinaryOp(operation) => {
            narrow_set(&mut operation.lhs);
            narrow_set(&mut operation.rhs);
        }
    }
}

fn narrow_set_item(item: &mut ClassSetItem) {
    match item {
        ClassSetItem::Perl(class) => *item = ascii_class(class, class.negated),
        ClassSetItem::Bracketed(class) => narrow_set(&mut class.kind),
        ClassSetItem::Union(union) => union.items.iter_mut().for_each(narrow_set_item),
        _ => {}
    }
}

fn ascii_class(class: &ast::ClassPerl, negated: bool) -> ClassSetItem {
    let kind = match class.kind {
        ast::ClassPerlKind::Digit => ast::ClassAsciiKind::Digit,
        ast::ClassPerlKind::Space => ast::ClassAsciiKind::Space,
        ast::ClassPerlKind::Word => ast::ClassAsciiKind::Word,
    };
    ClassSetItem::Ascii(ast::ClassAscii { span: class.span, kind, negated })
}

/// The glob that means the same, if the expression is plain text with or without `^` and `$`.
pub fn as_glob(expression: &Hir) -> Option<Glob> {
    let (at_start, [only], at_end) = strip_anchors(expression) else { return None };
    let HirKind::Literal(text) = only.kind() else { return None };
    Some(Glob::containing(str::from_utf8(&text.0).ok()?, at_start, at_end))
}

pub fn clues(expression: &Hir) -> Vec<Clue> {
    clues_between(expression, false, false)
}

/// `at_start` and `at_end` say whether `expression` is already known to touch those ends of the name.
fn clues_between(expression: &Hir, at_start: bool, at_end: bool) -> Vec<Clue> {
    match expression.kind() {
        HirKind::Literal(text) => vec![Clue::single(Anchor::from_edges(at_start, at_end), &text.0)],
        HirKind::Capture(group) => clues_between(&group.sub, at_start, at_end),
        HirKind::Repetition(repetition) if repetition.min > 0 => clues_between(&repetition.sub, false, false),
        HirKind::Concat(_) => {
            let (tied_to_start, parts, tied_to_end) = strip_anchors(expression);
            let (at_start, at_end) = (at_start || tied_to_start, at_end || tied_to_end);
            let of_part =
                |(index, part)| clues_between(part, at_start && index == 0, at_end && index + 1 == parts.len());
            parts.iter().enumerate().flat_map(of_part).collect()
        }
        HirKind::Alternation(branches) => {
            let strongest = |branch| clues_between(branch, at_start, at_end).into_iter().max_by_key(Clue::strength);
            branches.iter().map(strongest).collect::<Option<_>>().map(Clue::any_of).into_iter().collect()
        }
        _ => Vec::new(),
    }
}

/// The parts of a sequence, and whether a `^` stood before them and a `$` after.
fn strip_anchors(expression: &Hir) -> (bool, &[Hir], bool) {
    let parts = match expression.kind() {
        HirKind::Concat(parts) => parts,
        _ => std::slice::from_ref(expression),
    };
    let is = |part: Option<&Hir>, anchor| part.is_some_and(|part| *part.kind() == HirKind::Look(anchor));
    let (at_start, at_end) = (is(parts.first(), Look::Start), is(parts.last(), Look::End));
    (at_start, &parts[usize::from(at_start)..parts.len() - usize::from(at_end)], at_end)
}
