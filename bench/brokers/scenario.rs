//! Runs scenarios. Every run gets a new server, and the servers take turns, so that a drift in the machine's speed
//! falls on all of them alike.

use std::rc::Rc;
use std::time::Instant;

use anyhow::{Result, ensure};

use crate::contender::{Contender, Program};
use crate::options::Options;
use crate::report::{Comparison, Goal, Line, Rival, Table, Unit};
use crate::sample::{Figure, Sample};
use crate::server::{Server, locate};

/// Scenarios that share a table.
pub struct Group {
    pub name: &'static str,
    title: &'static str,
    scenarios: Vec<Scenario>,
    mean_goals: Vec<(Rival, f64)>,
    is_grid: bool,
}

/// One thing that a scenario finds out.
pub struct Measure {
    pub name: String,
    unit: Unit,
    goals: Vec<Goal>,
}

/// Work that yields one sample for each measure. The first entry is the subject, and the others are its rivals.
pub struct Scenario {
    measures: Vec<Measure>,
    entries: Vec<(Contender, Rc<Work>)>,
    runs_once: bool,
}

type Work = dyn Fn(&mut Server, &Options) -> Result<Vec<Sample>>;

impl Measure {
    pub fn new(name: impl Into<String>, unit: Unit) -> Self {
        Self { name: name.into(), unit, goals: Vec::new() }
    }

    pub fn rate(name: impl Into<String>) -> Self {
        Self::new(name, Unit::PerSecond)
    }

    pub fn aiming(mut self, goals: impl IntoIterator<Item = Goal>) -> Self {
        self.goals.extend(goals);
        self
    }
}

impl Scenario {
    pub fn new(measures: impl IntoIterator<Item = Measure>) -> Self {
        Self { measures: measures.into_iter().collect(), entries: Vec::new(), runs_once: false }
    }

    pub fn on<S: Into<Vec<Sample>>>(
        mut self,
        contenders: &[Contender],
        work: impl Fn(&mut Server, &Options) -> Result<S> + 'static,
    ) -> Self {
        let work: Rc<Work> = Rc::new(move |server, options| work(server, options).map(Into::into));
        self.entries.extend(contenders.iter().map(|&contender| (contender, work.clone())));
        self
    }

    /// For work that is slow to set up, and either varies little or repeats itself inside the run.
    pub fn once(self) -> Self {
        Self { runs_once: true, ..self }
    }

    /// For figures that the machine decides more than the servers do.
    pub fn without_goals(mut self) -> Self {
        self.measures.iter_mut().for_each(|measure| measure.goals.clear());
        self
    }

    fn run(self, options: &Options, table: &mut Table) {
        let takes_part = |contender: &Contender| match contender.program {
            Program::Ringpost if contender.is_baseline => contender.is_server && options.programs.baseline.is_some(),
            Program::Ringpost => true,
            program => !options.alone && locate(program, options).is_some(),
        };
        let (subject, work) = self.entries[0].clone();
        let baseline = (Contender { label: "Baseline", is_baseline: true, ..subject }, work);
        let entries = self.entries.iter().chain([&baseline]);
        let entries: Vec<_> = entries.filter(|(contender, _)| takes_part(contender)).collect();
        let mut runs = vec![Some(Vec::new()); entries.len()];
        for round in 0..if self.runs_once { 1 } else { options.rounds.get() } {
            for turn in (0..entries.len()).map(|turn| (turn + round) % entries.len()) {
                let ((contender, work), Some(done)) = (entries[turn], &mut runs[turn]) else { continue };
                match self.run_entry(*contender, work.as_ref(), options) {
                    Ok(samples) => done.push(samples),
                    Err(error) => {
                        let name = self.measures.first().map_or(&table.group, |measure| &measure.name);
                        table.failures.push(format!("{name} ({}): {error:#}", contender.label));
                        runs[turn] = None;
                    }
                }
            }
        }

        for (index, Measure { name, unit, goals }) in self.measures.into_iter().enumerate() {
            let lines = entries.iter().zip(&runs).filter_map(|((contender, _), rounds)| {
                let samples: Vec<_> = rounds.as_ref()?.iter().map(|samples| samples[index].clone()).collect();
                samples[0].get(Figure::Result).map(|_| Line::new(contender.label, &samples))
            });
            table.comparisons.push(Comparison::new(name, unit, subject.label, lines.collect(), &goals));
        }
    }

    fn run_entry(&self, contender: Contender, work: &Work, options: &Options) -> Result<Vec<Sample>> {
        let mut server = Server::new(contender, options)?;
        let launched = if contender.is_server { server.launch().map(drop) } else { Ok(()) };
        let samples = launched.and_then(|()| work(&mut server, options)).inspect_err(|error| {
            eprintln!("{} failed: {error:#}\nIts last output:\n{}\n", contender.label, server.last_output());
        })?;
        ensure!(samples.len() == self.measures.len(), "the scenario has a measure without a sample");
        Ok(samples)
    }
}

impl Group {
    pub fn new(name: &'static str, title: &'static str, scenarios: impl IntoIterator<Item = Scenario>) -> Self {
        Self { name, title, scenarios: scenarios.into_iter().collect(), mean_goals: Vec::new(), is_grid: false }
    }

    /// Has the table give each measure one row, and each server a column.
    pub fn in_columns(self) -> Self {
        Self { is_grid: true, ..self }
    }

    /// Sets a goal for the geometric mean of the group's ratios.
    pub fn aiming_on_average(mut self, rival: Rival, ratio: f64) -> Self {
        self.mean_goals.push((rival, ratio));
        self
    }

    pub fn measures(&self) -> impl Iterator<Item = &Measure> {
        self.scenarios.iter().flat_map(|scenario| &scenario.measures)
    }

    pub fn run(self, options: &Options) -> Table {
        let started = Instant::now();
        let mut table =
            Table { group: self.name.into(), title: self.title.into(), is_grid: self.is_grid, ..Table::default() };
        for scenario in self.scenarios {
            scenario.run(options, &mut table);
        }
        table.add_means(&self.mean_goals);
        if options.quick {
            table.remarks.push("A quick run: most counts are a tenth of those named.".into());
        }
        Table { seconds: started.elapsed().as_secs_f64(), ..table }
    }
}

/// Keeps what the filters ask for: a group by its name, or else scenarios by any part of `group/measure`.
pub fn select(mut groups: Vec<Group>, filters: &[String]) -> Vec<Group> {
    let (names, parts): (Vec<_>, Vec<_>) =
        filters.iter().partition(|name| groups.iter().any(|group| group.name == *name));
    for group in groups.iter_mut().filter(|group| !filters.is_empty() && !names.iter().any(|name| group.name == *name))
    {
        let matches =
            |measure: &Measure| parts.iter().any(|part| format!("{}/{}", group.name, measure.name).contains(*part));
        let count_before = group.scenarios.len();
        group.scenarios.retain(|scenario| scenario.measures.iter().any(matches));
        if group.scenarios.len() < count_before {
            group.mean_goals.clear();
        }
    }
    groups.retain(|group| !group.scenarios.is_empty());
    groups
}
