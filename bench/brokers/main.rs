//! Measures Ringpost beside each peer that is installed. `docs/benchmarks.md` has the method and the figures.
//!
//! ```text
//! groups/                 what is measured, and the goal for each figure
//! scenario, sample        taking turns between servers; what one run yields
//! load/                   the load generator, and the clients that it drives
//! tour/                   every verb and route as data, and the ways of asking for them
//! dialect, http, job      each server's wire format
//! connection, stream      blocking calls for setting up and checking; TCP and TLS under them
//! contender, server       how each server is started, and what its process uses
//! report/                 medians, verdicts, tables and the chart
//! ```

mod connection;
mod contender;
mod dialect;
mod groups;
mod http;
mod job;
mod load;
mod options;
mod report;
mod sample;
mod scenario;
mod server;
mod stream;
mod tour;
mod wait;

use std::fs;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use options::Options;
use report::Table;

fn main() -> Result<ExitCode> {
    let options = Options::parse();
    if options.list {
        for group in selected_groups(&options)? {
            group.measures().for_each(|measure| println!("{}/{}", group.name, measure.name));
        }
        return Ok(ExitCode::SUCCESS);
    }

    let tables = if options.replay.is_empty() { measure(&options)? } else { replay(&options)? };
    if let Some(path) = &options.json {
        fs::write(path, serde_json::to_vec_pretty(&tables)?)?;
    }
    if let Some(path) = &options.chart {
        fs::write(path, report::chart(&tables))?;
    }
    if let Some(path) = &options.update {
        fs::write(path, report::update_page(&fs::read_to_string(path)?, &tables)?)?;
    }
    Ok(if tables.iter().all(|table| table.failures.is_empty()) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn selected_groups(options: &Options) -> Result<Vec<scenario::Group>> {
    let groups = scenario::select(groups::all(), &options.filters);
    ensure!(!groups.is_empty(), "nothing matches {:?}; --list shows the names", options.filters);
    Ok(groups)
}

fn measure(options: &Options) -> Result<Vec<Table>> {
    // The servers inherit this limit, and some scenarios open 10,000 connections.
    let descriptors = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: descriptors.maximum, ..descriptors })?;

    let tables = selected_groups(options)?.into_iter().map(|group| group.run(options));
    Ok(tables.inspect(print).collect())
}

fn replay(options: &Options) -> Result<Vec<Table>> {
    let mut tables = Vec::new();
    for path in &options.replay {
        let json = fs::read(path).with_context(|| path.display().to_string())?;
        tables.extend(serde_json::from_slice::<Vec<Table>>(&json)?);
    }
    tables.iter().for_each(print);
    Ok(tables)
}

fn print(table: &Table) {
    println!("### {} (`{}`, {:.0} s)\n\n{table}", table.title, table.group, table.seconds);
}
