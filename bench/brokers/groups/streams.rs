//! The subcommands that read or print many lines, from start to exit.

use std::fs::{self, File};
use std::ops::Range;
use std::process::{Child, Stdio};

use anyhow::{Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

use crate::contender::{REDIS_SYNCING, RINGPOST};
use crate::dialect::{Dialect, body};
use crate::options::Options;
use crate::report::Goal;
use crate::sample::Sample;
use crate::scenario::{Group, Measure, Scenario};
use crate::server::Server;
use crate::tour::CommandLine;
use crate::{job, wait};

const MESSAGES: usize = 1_000_000;
/// By default `recv` asks for each message only once it has printed the last, so that it can lose no more than one.
const RECEIVED_SINGLY: usize = 20_000;
const JOBS: usize = 100_000;
const PROGRAMS: usize = 2000;
const INPUT_FILE: &str = "input";
const OUTPUT_FILE: &str = "output";

pub fn group() -> Group {
    let level = |name| Measure::rate(name).aiming([Goal::times(1.0)]);
    let names = ["`send --lines`", "`pub --lines`", "`recv --follow`", "`recv --follow --prefetch 1000`", "`sub`"];
    let messages = Scenario::new(names.map(level))
        .on(&[RINGPOST], messages)
        .on(&[REDIS_SYNCING.labelled("`redis-cli --pipe`")], piped_to_redis);
    let jobs =
        Scenario::new(["`enqueue --lines`", "`jobs list`", "`work -- true`"].map(Measure::rate)).on(&[RINGPOST], jobs);
    Group::new("streams", "Subcommands that stream", [messages, jobs])
}

fn messages(server: &mut Server, options: &Options) -> Result<[Sample; 5]> {
    let count = options.scaled(MESSAGES);
    let line = |number| body(number, 16) + "\n";
    write_input(server, count, line)?;
    let send = rate(count, || finish(start(server, "send q --lines")?))?;
    let publish = rate(count, || finish(start(server, "pub t --lines")?))?;
    let receive = |numbers: Range<usize>, flags| {
        let command = format!("recv q --follow{flags} -n {}", numbers.len());
        let rate = rate(numbers.len(), || finish(start(server, &command)?))?;
        ensure!(output(server)? == numbers.map(line).collect::<String>(), "`recv` printed other lines");
        Ok(rate)
    };
    let singly = options.scaled(RECEIVED_SINGLY);
    let (recv, prefetch) = (receive(0..singly, "")?, receive(singly..count, " --prefetch 1000")?);

    let subscriber = start(server, &format!("sub t -n {count}"))?;
    wait::until("`sub` has subscribed", || Ok(server.connect()?.call("topics")? == "+t(1)"))?;
    let sub = rate(count, || {
        let mut publisher = CommandLine(server).command(&["pub", "t", "--lines"]);
        finish(publisher.stdin(File::open(server.folder().join(INPUT_FILE))?).stdout(Stdio::null()).spawn()?)?;
        finish(subscriber)
    })?;
    ensure!(output(server)?.lines().count() == count, "`sub` printed too few lines");
    Ok([send, publish, recv, prefetch, sub])
}

fn piped_to_redis(server: &mut Server, options: &Options) -> Result<[Sample; 5]> {
    let count = options.scaled(MESSAGES);
    let pipe = |request: fn(&str) -> _| {
        write_input(server, count, |number| request(&body(number, 16)))?;
        let rate = rate(count, || finish(start(server, "--pipe")?))?;
        ensure!(output(server)?.contains(&format!("errors: 0, replies: {count}")), "Redis refused some");
        Ok(rate)
    };
    let send = pipe(|body| Dialect::Redis.send("q", body, None).request)?;
    let publish = pipe(|body| Dialect::Redis.publish("t", body, None).request)?;
    Ok([send, publish, Sample::default(), Sample::default(), Sample::default()])
}

fn jobs(server: &mut Server, options: &Options) -> Result<[Sample; 3]> {
    let payload = |number| job::payload(number, job::SMALL_PAYLOAD) + "\n";
    let count = options.scaled(JOBS);
    write_input(server, count, payload)?;
    let enqueue = rate(count, || finish(start(server, "enqueue listed t --lines")?))?;
    let list = rate(count, || finish(start(server, &format!("jobs list --json -n {count}"))?))?;
    ensure!(output(server)?.lines().count() == count, "`jobs list` printed too few lines");

    let count = options.scaled(PROGRAMS);
    write_input(server, count, payload)?;
    finish(start(server, "enqueue worked t --lines")?)?;
    let work = rate(count, || {
        let worker = start(server, "work worked --concurrency 4 -- true")?;
        let emptied = wait::until("the jobs are done", || Ok(job::count(server, "queue=worked")? == 0));
        kill_process(Pid::from_child(&worker), Signal::TERM)?;
        emptied.and(finish(worker))
    })?;
    Ok([enqueue, list, work])
}

fn write_input<T: AsRef<[u8]>>(server: &Server, count: usize, item: impl Fn(usize) -> T) -> Result<()> {
    let mut input = Vec::new();
    (0..count).for_each(|number| input.extend_from_slice(item(number).as_ref()));
    Ok(fs::write(server.folder().join(INPUT_FILE), input)?)
}

fn output(server: &Server) -> Result<String> {
    Ok(fs::read_to_string(server.folder().join(OUTPUT_FILE))?)
}

fn start(server: &Server, line: &str) -> Result<Child> {
    let (input, output) =
        (File::open(server.folder().join(INPUT_FILE))?, File::create(server.folder().join(OUTPUT_FILE))?);
    Ok(CommandLine(server)
        .command(&Vec::from_iter(line.split(' ')))
        .stdin(input)
        .stdout(output)
        .stderr(Stdio::piped())
        .spawn()?)
}

fn finish(child: Child) -> Result<()> {
    let output = child.wait_with_output()?;
    ensure!(output.status.success(), "{}: {}", output.status, String::from_utf8_lossy(&output.stderr));
    Ok(())
}

fn rate(count: usize, work: impl FnOnce() -> Result<()>) -> Result<Sample> {
    Ok(Sample::of(count as f64 / wait::seconds_for(work)?))
}
