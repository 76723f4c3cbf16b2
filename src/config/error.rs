//! Why settings were refused: the origin, the key and the fix.

use std::fmt::Debug;
use std::ops::{Bound, RangeBounds};

use figment::error::{Actual, Kind};

use crate::spelling::find_closest_name;

/// Settings that could not be loaded.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{origin}: {problem}")]
pub struct ConfigError {
    /// The file, variable or flag that holds the invalid setting.
    pub origin: String,
    /// What is wrong there, and what to do about it.
    pub problem: String,
}

/// A setting whose value a server could not run with.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{key} {problem}")]
pub struct Invalid {
    /// The setting, as `section.key`.
    pub key: &'static str,
    /// The rest of a sentence that starts with the key.
    pub problem: String,
}

impl Invalid {
    pub(super) fn new(key: &'static str, problem: impl Into<String>) -> Self {
        Self { key, problem: problem.into() }
    }
}

/// Checks that a setting lies in `low..` or `low..=high`.
pub(super) fn within<T>(key: &'static str, value: T, range: impl RangeBounds<T>) -> Result<(), Invalid>
where
    T: PartialOrd + Debug,
{
    let allowed = match (range.start_bound(), range.end_bound()) {
        _ if range.contains(&value) => return Ok(()),
        (Bound::Included(low), Bound::Included(high)) => format!("from {low:?} to {high:?}"),
        (Bound::Included(low), Bound::Unbounded) => format!("at least {low:?}"),
        _ => unreachable!("{key} has a range of another form"),
    };
    Err(Invalid::new(key, format!("is {value:?}; it must be {allowed}")))
}

/// Words a failure to deserialise for someone who has never seen the types. `known` holds every `section.key`.
pub(super) fn explain(error: &figment::Error, known: &[String]) -> String {
    let key = error.path.join(".").escape_debug().to_string();
    match &error.kind {
        Kind::UnknownField(name, siblings) => {
            let parent = key.strip_suffix(&name.escape_debug().to_string()).unwrap_or_default();
            let misspelt =
                find_closest_name(name, siblings.iter().copied()).map(|sibling| format!("{parent}{sibling}"));
            let misplaced = || known.iter().find(|known| known.split_once('.').is_some_and(|(_, k)| k == name));
            match misspelt.as_ref().or_else(misplaced) {
                Some(meant) => format!("unknown key {key}; did you mean {meant}?"),
                None => format!("unknown key {key}; the choices are {}", siblings.join(", ")),
            }
        }
        Kind::UnknownVariant(found, choices) => format!("{key} is {found:?}; the choices are {}", choices.join(", ")),
        // The value is left out, as it is likely to be the token itself.
        Kind::InvalidType(Actual::Str(_), _) if key.starts_with("access.tokens") && !key.contains("roles") => {
            "access.tokens takes tables with a file and roles; tokens themselves go in those files".to_owned()
        }
        Kind::InvalidType(found, expected) | Kind::InvalidValue(found, expected) => {
            format!("{key} is {}; it must be {}", describe_found(found), describe_expected(expected))
        }
        Kind::MissingField(name) => format!("{key} lacks the key {name}; add it"),
        other => format!("{key}: {other}"),
    }
}

fn describe_found(found: &Actual) -> String {
    match found {
        Actual::Bool(value) => value.to_string(),
        Actual::Unsigned(value) => value.to_string(),
        Actual::Signed(value) => value.to_string(),
        Actual::Float(value) => format!("{value:?}"),
        Actual::Str(value) => format!("{value:?}"),
        Actual::Seq => "a list".to_owned(),
        Actual::Map => "a table".to_owned(),
        other => other.to_string(),
    }
}

fn describe_expected(expected: &str) -> &str {
    match expected {
        "u16" => "a whole number from 0 to 65535",
        "u32" => "a whole number from 0 to 4294967295",
        "u64" | "usize" => "a whole number, 0 or more",
        "f32" | "f64" => "a number",
        "a boolean" => "true or false",
        "a sequence" => "a list, in square brackets",
        "path string" => "a path, in quotes",
        _ if expected.starts_with("struct ") => "a table of keys",
        _ if expected.starts_with("enum ") => "a word, in quotes",
        _ => expected,
    }
}
