//! Redis-style globs. Any text is a glob: an open `[` runs to the end, and a final `\` stands for itself.

use std::ops::RangeInclusive;
use std::str::Chars;

use super::clue::{Anchor, Clue};
use super::cost::TOPIC_BYTES_MAX;

pub struct Glob(Box<[Token]>);

enum Token {
    Star,
    Text(String),
    /// One character. `?` is the negation of no ranges.
    Set {
        negated: bool,
        ranges: Box<[RangeInclusive<char>]>,
    },
}

impl Glob {
    pub fn parse(source: &str) -> Self {
        let mut tokens = Vec::new();
        let mut chars = source.chars();
        while let Some(next) = chars.next() {
            match next {
                '*' if matches!(tokens.last(), Some(Token::Star)) => {}
                '*' => tokens.push(Token::Star),
                '?' => tokens.push(Token::Set { negated: true, ranges: Box::new([]) }),
                '[' => tokens.push(parse_set(&mut chars)),
                _ => match (unescape(next, &mut chars), tokens.last_mut()) {
                    (plain, Some(Token::Text(text))) => text.push(plain),
                    (plain, _) => tokens.push(Token::Text(plain.into())),
                },
            }
        }
        Self(tokens.into())
    }

    /// Matches the names that hold `text`, tied to neither, either or both of their ends.
    pub fn containing(text: &str, at_start: bool, at_end: bool) -> Self {
        let star_unless = |tied: bool| (!tied).then_some(Token::Star);
        Self(
            [star_unless(at_start), Some(Token::Text(text.into())), star_unless(at_end)]
                .into_iter()
                .flatten()
                .collect(),
        )
    }

    pub fn matches(&self, name: &str) -> bool {
        let (mut tokens, mut rest) = (&*self.0, name);
        // Only the latest star is ever lengthened: it can absorb whatever an earlier one could. So no input takes
        // exponential time.
        let mut latest_star = None;
        loop {
            let remainder = match tokens {
                [] if rest.is_empty() => return true,
                [] => None,
                [Token::Star] => return true,
                [Token::Star, Token::Text(text)] => return rest.ends_with(text.as_str()),
                [Token::Star, after @ ..] => {
                    latest_star = Some((after, rest.chars()));
                    Some(rest)
                }
                [Token::Text(text), ..] => rest.strip_prefix(text.as_str()),
                [Token::Set { negated, ranges }, ..] => {
                    rest.strip_prefix(|next| ranges.iter().any(|range| range.contains(&next)) != *negated)
                }
            };
            if let Some(remainder) = remainder {
                (tokens, rest) = (&tokens[1..], remainder);
            } else if let Some((after, unabsorbed)) = &mut latest_star
                && unabsorbed.next().is_some()
            {
                (tokens, rest) = (after, unabsorbed.as_str());
            } else {
                return false;
            }
        }
    }

    pub fn clues(&self) -> Vec<Clue> {
        let clue = |(index, token): (usize, &Token)| match token {
            Token::Text(text) => {
                Some(Clue::single(Anchor::from_edges(index == 0, index + 1 == self.0.len()), text.as_bytes()))
            }
            _ => None,
        };
        self.0.iter().enumerate().filter_map(clue).collect()
    }

    /// [`Glob::matches`] passes over the tokens once, and for each character of the name retries at most one segment
    /// that follows a star.
    pub fn estimate_cost(&self) -> usize {
        let estimate_token = |token: &Token| match token {
            Token::Star => 1,
            Token::Text(text) => 1 + text.len() / 32,
            Token::Set { ranges, .. } => 1 + ranges.len() / 4,
        };
        let estimate_segment = |tokens: &[Token]| tokens.iter().map(estimate_token).sum::<usize>();
        // A literal suffix is compared once.
        let retried = if let [before @ .., Token::Star, Token::Text(_)] = &*self.0 { before } else { &self.0 };
        let segments = retried.split(|token| matches!(token, Token::Star)).skip(1);
        estimate_segment(&self.0) + TOPIC_BYTES_MAX * segments.map(estimate_segment).max().unwrap_or(0)
    }

    pub fn heap_bytes(&self) -> usize {
        let owned = |token: &Token| match token {
            Token::Star => 0,
            Token::Text(text) => text.capacity(),
            Token::Set { ranges, .. } => size_of_val(&**ranges),
        };
        size_of_val(&*self.0) + self.0.iter().map(owned).sum::<usize>()
    }
}

/// Reads what follows a `[`, through its `]`.
fn parse_set(chars: &mut Chars<'_>) -> Token {
    let negated = chars.as_str().starts_with('^');
    if negated {
        chars.next();
    }
    let mut ranges = Vec::new();
    while let Some(next) = chars.next().filter(|&next| next != ']') {
        let from = unescape(next, chars);
        let mut ahead = chars.clone();
        let to = match (ahead.next(), ahead.next()) {
            (Some('-'), Some(to)) if to != ']' => {
                *chars = ahead;
                unescape(to, chars)
            }
            _ => from,
        };
        ranges.push(from.min(to)..=from.max(to));
    }
    Token::Set { negated, ranges: ranges.into() }
}

fn unescape(first: char, rest: &mut Chars<'_>) -> char {
    if first == '\\' { rest.next().unwrap_or(first) } else { first }
}
