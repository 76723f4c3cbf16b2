//! The names of job queues and job types.

use std::borrow::Borrow;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use super::JobError;

/// A checked name. Every job holds two, so it is one pointer wide, and clones share the text.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(Arc<Box<str>>);

impl Name {
    /// Checks the characters. The limit on length is a setting, which the operations apply.
    pub fn new(text: &str) -> Result<Self, JobError> {
        if text.is_empty() {
            return Err(JobError::Invalid("a name must not be empty".into()));
        }
        let is_reserved = |byte: &u8| matches!(byte, 0 | b',' | b'*' | b'?' | b'[' | b']' | b'{' | b'}' | b'\\');
        match text.bytes().find(is_reserved) {
            Some(reserved) => Err(JobError::Invalid(format!("a name must not contain {:?}", char::from(reserved)))),
            None => Ok(Self(Arc::new(text.into()))),
        }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Gives up this copy of the text for an equal one.
    pub(super) fn share(&mut self, equal: &Self) {
        if !Arc::ptr_eq(&self.0, &equal.0) {
            *self = equal.clone();
        }
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for Name {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(formatter)
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(formatter)
    }
}

/// Makes equal names share one allocation. It starts afresh when full, so names that are all different cost little.
#[derive(Default)]
pub(super) struct Interner(hashbrown::HashSet<Name>);

impl Interner {
    const NAMES_MAX: usize = 4096;

    pub fn intern(&mut self, name: &mut Name) {
        if self.0.len() == Self::NAMES_MAX {
            self.0.clear();
        }
        name.share(self.0.get_or_insert_with(&*name, Name::clone));
    }
}
