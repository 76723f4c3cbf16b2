//! Errors for unknown fields, query parameters and subcommands, with the name that was probably meant.

use crate::spelling::find_closest_name;

/// Bounds the error's length, and the cost of comparing the name.
const NAME_CHARS_MAX: usize = 64;

/// Our names, and those of other job systems for the same thing, in lowercase and without separators.
const SYNONYMS: [(&[&str], &[&str]); 4] = [
    (&["ready_at", "retry_at"], &["at", "delay", "delayms", "eta", "retryin", "runat", "scheduledat"]),
    (&["retry_limit"], &["maxattempts", "maxretries"]),
    (&["payload"], &["args", "body", "data"]),
    (&["backtrace"], &["stack", "stacktrace", "traceback"]),
];

/// Says that `name` is an unknown `kind`, such as a field. It suggests one of `known_names`, or else lists them.
#[cold]
pub fn describe_unknown_name(kind: &str, name: &str, known_names: &[&str]) -> String {
    let name: String = name.chars().take(NAME_CHARS_MAX).collect();
    match suggest_name(&name, known_names) {
        Some(nearest) => format!("unknown {kind} {name:?}; did you mean {nearest}?"),
        None if known_names.is_empty() => format!("unknown {kind} {name:?}; this request takes none"),
        None => format!("unknown {kind} {name:?}; expected one of: {}", known_names.join(", ")),
    }
}

/// Prefers a synonym, then a name that only adds a suffix such as `_ms`, then a spelling correction.
fn suggest_name<'a>(name: &str, known_names: &[&'a str]) -> Option<&'a str> {
    let compact_name = name.replace(['_', '-'], "").to_lowercase();
    let is_synonym =
        |known: &&str| SYNONYMS.iter().any(|(ours, others)| ours.contains(known) && others.contains(&&*compact_name));
    let adds_suffix = |known: &&str| known.strip_prefix(name).is_some_and(|suffix| suffix.starts_with(['_', '-']));
    let candidates = || known_names.iter().copied();
    let related_name = candidates().find(is_synonym).or_else(|| candidates().find(adds_suffix));
    related_name.or_else(|| find_closest_name(name, candidates()))
}
