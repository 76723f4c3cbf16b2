//! The batch programs that the clients generate, run without copying the array.
//!
//! jaq copies `$existing` to add to it, which makes a batch of n items cost n². These programs only measure or extend
//! the array at one path, so that is done in place. Any other shape of program or payload is left to jaq.

use std::rc::Rc;
use std::sync::LazyLock;

use jaq_json::Val;
use regex::Regex;

/// `.`, or steps such as `.ids`, `[0]` and `.["x.y"]`.
const PATH: &str = r#"(\.|(?:\.[A-Za-z_][A-Za-z0-9_]*|\.\[[^\]]+\])(?:\.[A-Za-z_][A-Za-z0-9_]*|\.?\[[^\]]+\])*)"#;

/// A recognised program.
pub(super) struct Append {
    path: Vec<Step>,
    action: Action,
}

enum Step {
    Key(Val),
    Index(usize),
}

#[derive(Clone, Copy, PartialEq)]
enum Action {
    FitsIn(usize),
    Extend,
    Sort,
    Unique,
}

impl Append {
    pub fn recognise(source: &str) -> Option<Self> {
        static FORMS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
            [
                r"\( \( \$existing \| P \) \+ \( \$new \| P \) \) \| length <= ([0-9]+)",
                r"\$existing \| P \+= \( \$new \| P \)()",
                r"\$existing \| P = \( \( P \) \+ \( \$new \| P \) \| (sort|unique) \)",
            ]
            .map(|form| Regex::new(&format!("^ {form} $").replace(' ', "[ \n]*").replace('P', PATH)).unwrap())
        });
        if !source.contains("$existing") {
            return None;
        }
        let captures = FORMS.iter().find_map(|form| form.captures(source))?;
        let parts: Vec<&str> = captures.iter().skip(1).flatten().map(|part| part.as_str()).collect();
        let (last, paths) = parts.split_last()?;
        let action = match *last {
            "" => Action::Extend,
            "sort" => Action::Sort,
            "unique" => Action::Unique,
            limit => Action::FitsIn(limit.parse().ok()?),
        };
        paths.iter().all(|path| *path == paths[0]).then_some(Self { path: parse_path(paths[0])?, action })
    }

    /// The verdict of a `when`, or `None` if jaq must give it.
    pub fn when(&self, existing: &Val, new: &Val) -> Option<bool> {
        let Action::FitsIn(limit) = self.action else { return None };
        Some(self.array(existing)?.len() + self.array(new)?.len() <= limit)
    }

    /// Applies a `fold` to `existing`, or changes nothing and gives `None` if jaq must. `refolded` says that
    /// `existing` came out of this same program, and so is already in the order that it keeps.
    pub fn fold(&self, existing: &mut Val, new: &Val, refolded: bool) -> Option<()> {
        let additions = self.array(new)?;
        match self.action {
            Action::Extend => self.array_mut(existing)?.extend_from_slice(additions),
            // Each insertion shifts the array, so many at once are better sorted.
            Action::Sort | Action::Unique if refolded && additions.len() <= 64 => {
                let array = self.array_mut(existing)?;
                for addition in additions {
                    let place = array.partition_point(|element| element <= addition);
                    if self.action == Action::Sort || array[..place].last() != Some(addition) {
                        array.insert(place, addition.clone());
                    }
                }
            }
            _ => return None,
        }
        Some(())
    }

    fn array<'a>(&self, root: &'a Val) -> Option<&'a [Val]> {
        let found = self.path.iter().try_fold(root, |value, step| match (value, step) {
            (Val::Obj(object), Step::Key(key)) => object.get(key),
            (Val::Arr(array), Step::Index(index)) => array.get(*index),
            _ => None,
        });
        if let Val::Arr(array) = found? { Some(array) } else { None }
    }

    fn array_mut<'a>(&self, root: &'a mut Val) -> Option<&'a mut Vec<Val>> {
        let found = self.path.iter().try_fold(root, |value, step| match (value, step) {
            (Val::Obj(object), Step::Key(key)) => Rc::make_mut(object).get_mut(key),
            (Val::Arr(array), Step::Index(index)) => Rc::make_mut(array).get_mut(*index),
            _ => None,
        });
        if let Val::Arr(array) = found? { Some(Rc::make_mut(array)) } else { None }
    }
}

/// Gives `None` unless each bracket holds a plain index or string.
fn parse_path(mut rest: &str) -> Option<Vec<Step>> {
    let mut path = Vec::new();
    loop {
        rest = rest.strip_prefix('.').unwrap_or(rest);
        if rest.is_empty() {
            return Some(path);
        } else if let Some(bracketed) = rest.strip_prefix('[') {
            let inside;
            (inside, rest) = bracketed.split_once(']')?;
            let key = || serde_json::from_str::<String>(inside).map(|key| Step::Key(key.into()));
            path.push(serde_json::from_str(inside).map(Step::Index).or_else(|_| key()).ok()?);
        } else {
            let name;
            (name, rest) = rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len()));
            path.push(Step::Key(name.to_owned().into()));
        }
    }
}
