//! Results as Markdown tables, padded so that they read well in a terminal too.

use std::fmt::{self, Display};

use anyhow::{Context, Result};

use super::unit::three_digits;
use super::{Comparison, Line, MISSED, Table, Unit};
use crate::sample::Figure;

const DETAILS: [Figure; 7] =
    [Figure::P50, Figure::P99, Figure::P999, Figure::Worst, Figure::ServerCpu, Figure::ClientCpu, Figure::Memory];

pub fn heading(figure: Figure) -> &'static str {
    match figure {
        Figure::Result => "Result",
        Figure::P50 => "p50",
        Figure::P99 => "p99",
        Figure::P999 => "p99.9",
        Figure::Worst => "Worst",
        Figure::ServerCpu => "CPU",
        Figure::ClientCpu => "Client CPU",
        Figure::Memory => "Memory",
    }
}

/// Replaces whatever stands between `<!-- GROUP -->` and the next `<!-- end -->` with that group's table.
pub fn update_page(page: &str, tables: &[Table]) -> Result<String> {
    tables.iter().try_fold(page.to_owned(), |page, table| {
        let (opening, closing) = (format!("<!-- {} -->", table.group), "<!-- end -->");
        let (before, rest) = page.split_once(&opening).with_context(|| format!("the page has no {opening}"))?;
        let (_, after) = rest.split_once(closing).with_context(|| format!("{opening} has no {closing}"))?;
        Ok(format!("{before}{opening}\n\n{table}\n{closing}{after}"))
    })
}

impl Display for Table {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if self.is_grid {
            let mut grids = self.comparisons.chunk_by(|one, next| one.subject == next.subject).enumerate();
            grids.try_for_each(|(index, grid)| {
                write!(out, "{}", if index > 0 { "\n" } else { "" })?;
                write_rows(out, &grid_rows(grid))
            })?;
        } else {
            write_rows(out, &detailed_rows(&self.comparisons))?;
        }
        self.remarks.iter().try_for_each(|remark| writeln!(out, "\n{remark}"))?;
        self.failures.iter().try_for_each(|failure| writeln!(out, "\n**Failed:** {failure}"))
    }
}

/// A row for each measure, and a column for each server. The probe's worst wait is in brackets.
fn grid_rows(comparisons: &[Comparison]) -> Vec<Vec<String>> {
    let mut servers = vec![comparisons[0].subject.as_str()];
    for line in comparisons.iter().flat_map(|comparison| &comparison.lines) {
        if !servers.contains(&line.server.as_str()) {
            servers.push(&line.server);
        }
    }
    let row = |comparison: &Comparison| {
        let cell = |server: &&str| {
            let Line { median, .. } = comparison.lines.iter().find(|line| line.server == *server)?;
            let stall = median.get(Figure::Worst).map(|worst| format!(" ({})", Unit::Seconds.format(worst)));
            Some(comparison.unit.format(median.result()) + &stall.unwrap_or_default())
        };
        let missed: Vec<_> =
            comparison.verdicts.iter().filter_map(|it| it.strip_suffix(MISSED)?.strip_suffix(": ")).collect();
        let cells = servers.iter().map(cell).map(Option::unwrap_or_default);
        [comparison.name.clone()].into_iter().chain(cells).chain([missed.join("; ")]).collect()
    };
    let headings = ["Work"].iter().chain(&servers).chain(&["Goals missed"]).map(ToString::to_string).collect();
    [headings].into_iter().chain(comparisons.iter().map(row)).collect()
}

/// A row for each server in each measure, and a column for each figure.
fn detailed_rows(comparisons: &[Comparison]) -> Vec<Vec<String>> {
    let headings = ["Work", "Server", "Result", "Spread", "Ratio"].into_iter().chain(DETAILS.map(heading));
    let mut rows = vec![headings.chain(["Goal"]).map(String::from).collect()];
    for comparison in comparisons {
        rows.extend(comparison.lines.iter().enumerate().map(|(index, line)| cells(comparison, line, index == 0)));
    }
    rows
}

fn cells(comparison: &Comparison, line: &Line, is_first: bool) -> Vec<String> {
    let figure = |figure| line.median.get(figure).map(|value| comparison.unit.of(figure).format(value));
    let ratio = comparison.advantage_over(line, Figure::Result).map(|ratio| format!("{} ×", three_digits(ratio)));
    let name = is_first.then(|| comparison.name.clone());
    let leading = [name, Some(line.server.clone()), figure(Figure::Result), spread(line), ratio];
    let verdicts = is_first.then(|| comparison.verdicts.join("; "));
    leading.into_iter().chain(DETAILS.map(figure)).chain([verdicts]).map(Option::unwrap_or_default).collect()
}

/// How far the furthest round lay from the median.
fn spread(line: &Line) -> Option<String> {
    let furthest = line.rounds.iter().map(|round| (round / line.median.result() - 1.0).abs()).fold(0.0, f64::max);
    (line.rounds.len() > 1).then(|| format!("±{:.0}%", furthest * 100.0))
}

/// Writes the heading and the rows, leaving out the columns that no row fills.
fn write_rows(out: &mut fmt::Formatter, rows: &[Vec<String>]) -> fmt::Result {
    let columns: Vec<_> = (0..rows[0].len())
        .filter(|&column| rows[1..].iter().any(|row| !row[column].is_empty()))
        .map(|column| (column, rows.iter().map(|row| row[column].chars().count()).fold(0, usize::max)))
        .collect();
    for (index, row) in rows.iter().enumerate() {
        columns.iter().try_for_each(|&(column, width)| write!(out, "| {:width$} ", row[column]))?;
        writeln!(out, "|")?;
        if index == 0 {
            columns.iter().try_for_each(|&(_, width)| write!(out, "|-{:-<width$}-", ""))?;
            writeln!(out, "|")?;
        }
    }
    Ok(())
}
