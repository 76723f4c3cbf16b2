//! Units, and how a figure is written.

use serde::{Deserialize, Serialize};

use crate::sample::Figure;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    /// The only unit in which more is better.
    PerSecond,
    Seconds,
    Bytes,
    Percent,
}

impl Unit {
    /// The unit of a figure, in a measure whose result has this unit.
    pub fn of(self, figure: Figure) -> Self {
        match figure {
            Figure::Result => self,
            Figure::Memory => Self::Bytes,
            _ => Self::Seconds,
        }
    }

    pub fn advantage(self, ours: f64, theirs: f64) -> f64 {
        if self == Self::PerSecond { ours / theirs } else { theirs / ours }
    }

    pub fn format(self, value: f64) -> String {
        let (mut scaled, step, suffixes): (f64, f64, &[&str]) = match self {
            Self::PerSecond => (value, 1000.0, &["/s", " k/s", " M/s"]),
            Self::Seconds => (value * 1e9, 1000.0, &[" ns", " µs", " ms", " s"]),
            Self::Bytes => (value, 1024.0, &[" B", " KiB", " MiB", " GiB"]),
            Self::Percent => (value, 1.0, &["%"]),
        };
        let mut suffix = suffixes[0];
        for larger in &suffixes[1..] {
            if scaled >= step {
                (scaled, suffix) = (scaled / step, larger);
            }
        }
        three_digits(scaled) + suffix
    }
}

pub fn three_digits(value: f64) -> String {
    let decimals = match value.abs() {
        size if size >= 100.0 || size.fract() == 0.0 => 0,
        10.0.. => 1,
        _ => 2,
    };
    format!("{value:.decimals$}")
}
