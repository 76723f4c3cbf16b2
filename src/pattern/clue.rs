//! The plain text that a name must hold before a pattern can match it. The index keys patterns by this text.

/// The position in a name at which a literal must occur.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Anchor {
    Start,
    End,
    Anywhere,
}

impl Anchor {
    pub fn from_edges(at_start: bool, at_end: bool) -> Self {
        match (at_start, at_end) {
            (true, _) => Self::Start,
            (false, true) => Self::End,
            (false, false) => Self::Anywhere,
        }
    }
}

/// Text, never empty, with its anchor.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Literal {
    pub anchor: Anchor,
    pub text: Box<[u8]>,
}

impl Literal {
    pub fn is_in(&self, name: &[u8]) -> bool {
        match self.anchor {
            Anchor::Start => name.starts_with(&self.text),
            Anchor::End => name.ends_with(&self.text),
            Anchor::Anywhere => memchr::memmem::find(name, &self.text).is_some(),
        }
    }
}

/// Distinct literals, of which every matching name holds at least one.
#[derive(Debug)]
pub struct Clue(Box<[Literal]>);

impl Clue {
    pub fn single(anchor: Anchor, text: &[u8]) -> Self {
        Self(Box::new([Literal { anchor, text: text.into() }]))
    }

    /// The clue that holds whenever one of `clues` does.
    pub fn any_of(clues: Vec<Self>) -> Self {
        let mut literals: Vec<_> = clues.into_iter().flat_map(|clue| clue.0).collect();
        literals.sort_unstable();
        literals.dedup();
        Self(literals.into())
    }

    pub fn literals(&self) -> &[Literal] {
        &self.0
    }

    /// The length of the shortest literal: the longer it is, the fewer names hold it by chance.
    pub fn strength(&self) -> usize {
        self.0.iter().map(|literal| literal.text.len()).min().unwrap_or(0)
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.0.iter().map(|literal| size_of::<Literal>() + literal.text.len()).sum::<usize>()
    }
}
