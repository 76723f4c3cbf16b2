//! Results: medians over the rounds, ratios to the rivals, and verdicts on the goals.

mod chart;
mod markdown;
mod unit;

use serde::{Deserialize, Serialize};

use crate::contender::Contender;
use crate::sample::{Figure, Sample};

pub use chart::chart;
pub use markdown::update_page;
pub use unit::Unit;

#[derive(Clone, Copy)]
pub enum Rival {
    /// Whichever did best.
    Best,
    Named(Contender),
}

#[derive(Clone, Copy)]
pub enum Goal {
    /// The subject's figure is at least this many times better than the rival's.
    Ratio(Figure, Rival, f64),
    /// The subject's figure is this good or better.
    Bound(Figure, f64),
}

impl Goal {
    /// A result this many times better than every rival's.
    pub const fn times(ratio: f64) -> Self {
        Self::Ratio(Figure::Result, Rival::Best, ratio)
    }

    pub const fn result(bound: f64) -> Self {
        Self::Bound(Figure::Result, bound)
    }
}

/// The results of one group.
#[derive(Default, Serialize, Deserialize)]
pub struct Table {
    pub group: String,
    pub title: String,
    pub seconds: f64,
    #[serde(default)]
    pub is_grid: bool,
    pub comparisons: Vec<Comparison>,
    pub remarks: Vec<String>,
    pub failures: Vec<String>,
}

/// One measure, for each server that finished.
#[derive(Serialize, Deserialize)]
pub struct Comparison {
    name: String,
    unit: Unit,
    subject: String,
    lines: Vec<Line>,
    verdicts: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Line {
    server: String,
    median: Sample,
    rounds: Vec<f64>,
}

impl Line {
    pub fn new(server: &str, samples: &[Sample]) -> Self {
        let rounds = samples.iter().map(Sample::result).collect();
        Self { server: server.into(), median: Sample::median(samples), rounds }
    }
}

impl Comparison {
    pub fn new(name: String, unit: Unit, subject: &str, lines: Vec<Line>, goals: &[Goal]) -> Self {
        let mut comparison = Self { name, unit, subject: subject.into(), lines, verdicts: Vec::new() };
        comparison.verdicts = goals.iter().filter_map(|&goal| comparison.judge(goal)).collect();
        comparison
    }

    fn subject_figure(&self, figure: Figure) -> Option<f64> {
        self.lines.iter().find(|line| line.server == self.subject)?.median.get(figure)
    }

    /// How many times better the subject did than `line`, if that is a rival's.
    fn advantage_over(&self, line: &Line, figure: Figure) -> Option<f64> {
        let advantage = self.unit.of(figure).advantage(self.subject_figure(figure)?, line.median.get(figure)?);
        (line.server != self.subject && advantage.is_finite() && advantage > 0.0).then_some(advantage)
    }

    fn advantage(&self, figure: Figure, rival: Rival) -> Option<f64> {
        let rivals = self.lines.iter().filter(|line| match rival {
            Rival::Best => true,
            Rival::Named(contender) => contender.label == line.server,
        });
        rivals.filter_map(|line| self.advantage_over(line, figure)).min_by(f64::total_cmp)
    }

    /// There is no verdict where the subject failed or the rival is absent.
    fn judge(&self, goal: Goal) -> Option<String> {
        let (figure, wording, is_met) = match goal {
            Goal::Ratio(figure, rival, ratio) => {
                let advantage = self.advantage(figure, rival)?;
                let against = if let Rival::Named(contender) = rival { contender.label } else { "" };
                (figure, format!("{ratio} × {against}"), advantage >= ratio)
            }
            Goal::Bound(figure, bound) => {
                let (unit, value) = (self.unit.of(figure), self.subject_figure(figure)?);
                let is_met = if unit == Unit::PerSecond { value >= bound } else { value <= bound };
                (figure, unit.format(bound), is_met)
            }
        };
        let prefix = if figure == Figure::Result { "" } else { markdown::heading(figure) };
        Some(format!("{}: {}", format!("{prefix} {wording}").trim(), verdict(is_met)))
    }
}

impl Table {
    pub fn add_means(&mut self, goals: &[(Rival, f64)]) {
        for &(rival, goal) in goals {
            let logarithms = self.comparisons.iter().map(|each| each.advantage(Figure::Result, rival).map(f64::ln));
            let Some(sum) = logarithms.sum::<Option<f64>>() else { continue };
            let mean = (sum / self.comparisons.len() as f64).exp();
            let against = if let Rival::Named(contender) = rival { contender.label } else { "the best peer" };
            self.remarks
                .push(format!("Geometric mean: {mean:.2} × {against}. Goal {goal} ×: {}.", verdict(mean >= goal)));
        }
    }
}

const MISSED: &str = "**missed**";

fn verdict(is_met: bool) -> &'static str {
    if is_met { "met" } else { MISSED }
}
